// A push to a directory runs that directory's hooks, outside the sandbox.
import { execFileSync } from 'node:child_process'
import { realpathSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { NestedGitSettings } from '#metegate/sandbox/git/nested-settings'
import { findRepository } from '#metegate/sandbox/git/repository'
import { scratchDir } from '../support/gateway.js'
import { findProgram, lacks } from '../support/programs.js'

describe.skipIf(lacks(findProgram('git'), 'git'))('a config that changed during a run', () => {
  test.each([
    ['config remote.origin.url planted', false],
    ['config remote.origin.url TOP/planted', false],
    ['config remote.origin.url file://TOP/planted', false],
    ['config remote.origin.url ext::planted', false],
    ['config remote.origin.url ./planted:x', false],
    ['config --add remote.origin.url planted', false],
    ['config branch.main.remote planted', false],
    ['config branch.main.pushremote ./planted', false],
    ['config remote.TOP/planted.url https://git.test/a; config branch.main.remote TOP/planted', false],
    // Git then takes `origin` for the name of a directory.
    ['config --unset remote.origin.url', false],
    ['remote add fork git@git.test:team/fork.git', true],
    ['remote add fork ssh://git@git.test/team/fork.git', true],
    ['config branch.main.remote origin', true],
    ['config branch.main.remote .', true],
    ['config branch.main.pushremote https://git.test/team/fork.git', true],
    ['clone . copy', true],
  ])('after `git %s`, it stays: %s', (change, stays) => {
    const top = realpathSync(scratchDir())
    onTestFinished(() => rmSync(top, { recursive: true }))
    const env = { PATH: process.env.PATH }
    const git = (args) => execFileSync('git', args.replace('TOP', top).split(' '), { cwd: top, env, stdio: 'pipe' })
    for (const command of ['init', 'remote add origin https://git.test/team/app.git', 'init --bare planted'])
      git(command)
    const config = join(top, '.git/config')
    const read = () => new NestedGitSettings(top, findRepository(top, '/nowhere'), config)
    const before = read()
    for (const command of change.split('; ')) git(command)
    const unsafe = read().unsafeChangesSince(before)
    expect(unsafe.map(({ path }) => path)).toEqual(stays ? [] : [config])
  })
})
