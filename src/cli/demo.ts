import type { Command } from 'commander'

export function addDemo(program: Command): void {
  program
    .command('demo')
    .description('watch an agent work under a grant, offline and in a few seconds')
    .action(async (_, command: Command) => {
      const [{ openStage }, { tellStory }, { Narrator }] = await Promise.all([
        import('./demo/stage.js'),
        import('./demo/story.js'),
        import('./demo/narrator.js'),
      ])
      const interrupted = new Promise<number>((resolve) => {
        process.on('SIGINT', () => resolve(130)).on('SIGTERM', () => resolve(143))
      })
      const stage = await openStage()
      const code = await Promise.race([tellStory(stage, new Narrator(command)), interrupted]).finally(stage.close)
      process.stdout.write('', () => process.exit(code))
    })
}
