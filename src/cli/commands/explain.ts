import { type Command, Option } from 'commander'
import type { Explanation } from '../../api/admin/explain/explain.js'
import type { ConfigSource } from '../../config/source.js'
import { callAdmin, sourceOf } from '../connect/admin-client.js'
import { amounts, show } from '../terminal/output.js'
import { chooseProfile } from '../terms.js'

interface ExplainOptions {
  profile?: string
  grant?: string
  args?: string
  site?: string
}

const HEADLINES = { pass: 'It would pass', approval: 'It would wait', refuse: 'It would be refused' }

export function addExplain(program: Command): void {
  program
    .command('explain')
    .description('say whether a request would pass and which line decides; exit 1 if it would be refused')
    .usage('[options] [method] <target>')
    .argument(
      '<request...>',
      "a URL, PROVIDER/MODEL, API/PATH, SERVER.TOOL or a site's /PATH, after its method if that is not GET",
    )
    .option('-p, --profile <name>', 'for a new grant of this profile; no gateway is needed')
    .addOption(new Option('--grant <id>', 'for this live grant, with what it has left').conflicts('profile'))
    .option('--args <json>', "the tool's arguments, or the request's body")
    .option('--site <name>', 'the site of a path, if the config has more than one')
    .action(async (request: string[], { profile, grant, args, site }: ExplainOptions, command: Command) => {
      const [target, method, ...extra] = request.join(' ').trim().split(/\s+/).reverse()
      if (extra.length > 0) throw new Error('Give a target, or a method and a target. Arguments go in --args.')
      const isRemoteGrant = grant !== undefined && process.env.METEGATE_ADMIN_URL
      const source = isRemoteGrant ? undefined : await sourceOf(command)
      const fields = { method, target, args, site }
      const grantPath = `/v1/grants/${encodeURIComponent(grant ?? '')}`
      const explanation =
        source !== undefined && grant === undefined
          ? await forProfile(source, profile, fields)
          : await callAdmin<Explanation>(command, 'POST', `${grantPath}/explain`, fields)

      const reasons = explanation.reasons.map((reason) => ({ ...reason, line: reason.at && source?.lineOf(reason.at) }))
      const { verdict, code, detail, allowance, cost } = explanation
      show(command, { ...explanation, reasons, line: reasons.at(-1)?.line }, () => [
        ...`${HEADLINES[verdict]}${code ? ` (${code})` : ''}. ${detail}`.split('\n'),
        ...reasons.map(
          ({ at, says }) => `  ${at === undefined ? says : (source?.at(at, says) ?? `${at.join('.')}: ${says}`)}`,
        ),
        ...(cost && verdict !== 'refuse' ? [`  it would draw ${amounts(cost)} from "${allowance}"`] : []),
      ])
      if (verdict === 'refuse') process.exitCode = 1
    })
}

/** Explains the request for a new grant of a profile, from the config alone. */
async function forProfile(
  source: ConfigSource,
  profileOption: string | undefined,
  given: object,
): Promise<Explanation> {
  const { parseConfig } = await import('../../config/load.js')
  const { parseInput } = await import('../../config/issues.js')
  const { explainProfile, question } = await import('../../api/admin/explain/explain.js')
  const config = parseConfig(source)
  const names = [...config.profiles.keys()]
  const profile = chooseProfile(profileOption, names)
  const [terms, asked] = [config.profiles.get(profile), parseInput(question, given)]
  if (terms === undefined) throw new Error(`There is no profile "${profile}". The config has: ${names.join(', ')}.`)
  if ('detail' in asked) throw new Error(asked.detail)
  return explainProfile(config, profile, terms, asked)
}
