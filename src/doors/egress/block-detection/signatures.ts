import { separate, type VisibleContent } from './visible-content.js'

export interface SoftBlock {
  kind: 'challenge' | 'block' | 'payment' | 'consent_wall' | 'empty_shell'
  vendor: string | undefined
  /** What we saw, in our own words: nothing that the page wrote reaches an agent through it. */
  detail: string
}

interface ThinPage extends VisibleContent {
  text: string
  /** The tags and scripts alone: a marker that a page shows as text proves nothing. */
  markup: string
}

interface Signature {
  vendor: string
  kind: SoftBlock['kind']
  /** Every pattern given must match. */
  markup?: RegExp
  /** Tested on the title and the visible text together. */
  words?: RegExp
  /** For markers that the vendor puts on ordinary pages too: the most text that the page may have. */
  maxText?: number
}

const MAX_BLOCK_TEXT = 2000

const SIGNATURES: Signature[] = [
  { vendor: 'Cloudflare', kind: 'challenge', markup: /_cf_chl_opt\s*=|jschl[_-](?:vc|answer)|cf-browser-verification/ },
  { vendor: 'Cloudflare', kind: 'challenge', markup: /cf[_-]captcha[_-](?:kind|container)|__cf_chl_captcha_tk__/ },
  {
    vendor: 'Cloudflare',
    kind: 'block',
    markup: /cf-error-details|cf-wrapper/,
    words: /you have been blocked|access denied|has banned/i,
  },
  { vendor: 'AWS WAF', kind: 'challenge', markup: /gokuProps\s*=/ },
  { vendor: 'Vercel', kind: 'challenge', words: /^Vercel Security Checkpoint\n/ },
  { vendor: 'Anubis', kind: 'challenge', markup: /id=["']?anubis_challenge|\/anubis\/static\/js\/main\.mjs/ },
  { vendor: 'Imperva', kind: 'block', markup: /_Incapsula_Resource/, words: /Incapsula incident ID/ },
  { vendor: 'Imperva', kind: 'challenge', markup: /_Incapsula_Resource/, maxText: 0 },
  { vendor: 'Imperva', kind: 'challenge', markup: /<script/i, words: /^Pardon Our Interruption[\s\S]*\bbot\b/i },
  { vendor: 'DataDome', kind: 'challenge', markup: /captcha-delivery\.com/, maxText: 100 },
  { vendor: 'Akamai', kind: 'block', words: /^Access Denied\n[\s\S]*Reference\s*#\s*\d+\.[0-9a-f]+\./ },
  { vendor: 'Akamai', kind: 'challenge', markup: /sec-if-cpt-container|sec-cpt-if|[?&]bm-verify=/, maxText: 300 },
  {
    vendor: 'PerimeterX',
    kind: 'challenge',
    markup: /px-captcha/,
    words: /^.*(?:access (?:to this page has been )?denied|robot or human|are you a (?:robot|human))|press & hold/i,
  },
  { vendor: 'Sucuri', kind: 'challenge', markup: /sucuri_cloudproxy_js\s*=/ },
  { vendor: 'Sucuri', kind: 'block', words: /^Sucuri WebSite Firewall - (?:CloudProxy - )?Access Denied\n/i },
  { vendor: 'Kasada', kind: 'challenge', markup: /^(?=[\s\S]*KPSDK\s*=)[\s\S]*\/ips\.js/, maxText: 0 },
  { vendor: 'DDoS-Guard', kind: 'challenge', markup: /\/ddos-guard\/js-challenge|ddg-captcha/ },
  { vendor: 'Fastly', kind: 'challenge', markup: /\/_fs-ch-/, words: /^Client Challenge\n/ },
  { vendor: 'SiteGround', kind: 'challenge', markup: /\/\.well-known\/(?:sg)?captcha\//, maxText: 300 },
  { vendor: 'F5', kind: 'block', words: /^Request Rejected\n[\s\S]*support ID/ },
  { vendor: 'F5', kind: 'challenge', markup: /window\[["']bobcmn["']\]/, maxText: 0 },
  { vendor: 'Radware', kind: 'challenge', words: /^(?:Radware (?:Bot Manager|Captcha)|ShieldSquare)[\w ]{0,12}\n/ },
  { vendor: 'Amazon', kind: 'challenge', markup: /action=["'][^"']{0,80}\/errors(?:_page)?\/validateCaptcha/ },
  { vendor: 'Google', kind: 'challenge', markup: /captcha-form/, words: /detected unusual traffic/ },
]

/** Titles that say nothing but "wait while we check you". */
const CHALLENGE_TITLE = new RegExp(
  `^(?:${[
    'checking your browser[^\\n]{0,40}',
    '(?:please )?verify(?:ing)? (?:that )?you(?: are|.re) (?:a )?human',
    'making sure you.re not a bot',
    'are you a (?:robot|human)',
    '(?:human|bot|browser) verification',
    'robot check',
  ].join('|')})[.!?… ]*\\n`,
  'i',
)
/** Titles that an ordinary page might have too, so the page must also say what it is checking. */
const WAITING_TITLE = /^(?:just a moment|one moment,? please|please wait|security check|attention required)[.!… ]*\n/i
const CHECKING =
  /checking (?:your|if the)|being verified|verif\w{1,8} (?:that )?you|not a (?:ro)?bot|javascript and cookies/i

const CONSENT_ACTION = /<form[^<>]{0,300}action=["']?https:\/\/(?:consent|guce)\.(?:google|youtube|yahoo)\./i
const CONSENT_GATE = /<form[^<>]{0,300}class=["']consent-form|myprivacy\.dpgmedia\.\w+\/consent/
const CONSENT_TITLE =
  /^(?:before you continue|bevor sie (?:zu .{1,30} weitergehen|fortfahren)|avant de continuer|antes de continuar|prima di continuare|voordat je verdergaat|cookie ?wall)/i
const ACCEPTING = /accept|agree|akzeptier|zustimm|acept|accett|akkoord/i

const APP_NEEDS_SCRIPTS = /javascript to run this app|work properly without javascript/i
const EMPTY_MOUNT =
  /<div[^<>]{0,100}\sid=["']?(?:root|app|__next|__nuxt|___gatsby|app-root|svelte)\b[^<>]{0,200}><\/div|<app-root/i

/** Judges a page with little on it. Fuller ones are never searched for signatures, since articles quote them. */
export function blockInPage(thin: VisibleContent, status: number, html: string): SoftBlock | undefined {
  const { text, markup } = separate(thin, html)
  const page = { text: readable(text), markup, ...thin }
  const words = `${readable(page.title)}\n${page.text}`
  const signature = SIGNATURES.find(
    (one) =>
      page.textLength <= (one.maxText ?? MAX_BLOCK_TEXT) &&
      (one.markup?.test(markup) ?? true) &&
      (one.words?.test(words) ?? true),
  )
  if (signature) return found(signature.kind, signature.vendor)
  if (isUnbrandedChallenge(page, words)) return found('challenge', undefined)
  if (status !== 200) return undefined
  if (isConsentWall(page, words)) return found('consent_wall', undefined)
  return isEmptyShell(page) ? found('empty_shell', undefined) : undefined
}

/** Undoes UTF-8 and the numeric entities with which some block pages hide their words. */
function readable(latin1: string): string {
  return Buffer.from(latin1, 'latin1')
    .toString()
    .replace(/&#(x[0-9a-f]{1,4}|\d{1,5});/gi, (_entity, code: string) => String.fromCharCode(Number(`0${code}`)))
    .replaceAll('&amp;', '&')
}

function isUnbrandedChallenge(page: ThinPage, words: string): boolean {
  if (page.textLength > 500 || page.links > 5) return false
  if (WAITING_TITLE.test(words)) return CHECKING.test(page.text + page.noscript)
  return CHALLENGE_TITLE.test(words) && /<script|<form|captcha/i.test(page.markup)
}

function isConsentWall(page: ThinPage, words: string): boolean {
  if (CONSENT_ACTION.test(page.markup)) return true
  if (CONSENT_GATE.test(page.markup) && /name=["']?agree|dpgmedia/.test(page.markup)) return true
  if (!CONSENT_TITLE.test(words) || !/cookie|consent|privacy/i.test(words)) return false
  return /<form|<button/i.test(page.markup) && ACCEPTING.test(page.text + page.markup)
}

/** Nothing to read, see or follow, and scripts that would supply it. */
function isEmptyShell(page: ThinPage): boolean {
  if (page.scripts === 0 || page.links > 0 || page.noscript.length > 600) return false
  const saysSo = page.textLength < 120 && /(?:enable|turn on|requires?) javascript/i.test(page.text)
  if (page.textLength > 0 && !saysSo && !/^\s*loading[.… ]*$/i.test(page.text)) return false
  // A form that posts itself, as in a sign-in, is there to be read.
  if (/<form/i.test(page.markup)) return false
  // A picture may be the content, or an application's spinner.
  if (page.embedded > 0) return APP_NEEDS_SCRIPTS.test(page.noscript)
  const hasMuchScript = page.markup.length > 2048
  return saysSo || hasMuchScript || /javascript/i.test(page.noscript) || EMPTY_MOUNT.test(page.markup)
}

const DETAILS: Record<SoftBlock['kind'], string> = {
  challenge: 'a bot challenge',
  block: 'a block page',
  payment: 'a demand for payment per crawl',
  consent_wall: 'a consent wall',
  empty_shell: 'an empty shell that only JavaScript fills',
}

export function found(kind: SoftBlock['kind'], vendor: string | undefined): SoftBlock {
  return { kind, vendor, detail: vendor === undefined ? DETAILS[kind] : `${DETAILS[kind]} (${vendor})` }
}
