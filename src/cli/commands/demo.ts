import type { Command } from 'commander'

export function addDemo(program: Command): void {
  program
    .command('demo')
    .description('watch an agent work under a grant, offline; on a terminal it stays up, with its console')
    .action(async (_, command: Command) => {
      const [{ openStage }, { tellStory }, { Narrator }, { stayUp }] = await Promise.all([
        import('../demo/setup.js'),
        import('../demo/script.js'),
        import('../demo/narrator.js'),
        import('../demo/live-traffic.js'),
      ])
      const interrupted = new Promise<number>((resolve) => {
        process.on('SIGINT', () => resolve(130)).on('SIGTERM', () => resolve(143))
      })
      const stage = await openStage()
      const narrator = new Narrator(command)
      const play = async (): Promise<number> => {
        const told = await Promise.race([tellStory(stage, narrator), interrupted])
        if (told === 0 && narrator.paced && process.stdin.isTTY)
          await Promise.race([stayUp(stage, narrator), interrupted])
        return told
      }
      const code = await play().finally(stage.close)
      process.stdout.write('', () => process.exit(code))
    })
}
