import type { Command } from 'commander'

export function addDemo(program: Command): void {
  program
    .command('demo')
    .description('watch an agent work under a grant, offline; on a terminal it stays up, with its console')
    .action(async (_, command: Command) => {
      const { startDemo } = await import('../demo/setup.js')
      const { runScript } = await import('../demo/script.js')
      const { Narrator } = await import('../demo/narrator.js')
      const { runLiveTraffic } = await import('../demo/live-traffic.js')
      const interrupted = new Promise<number>((resolve) => {
        process.on('SIGINT', () => resolve(130)).on('SIGTERM', () => resolve(143))
      })
      const demo = await startDemo()
      const narrator = new Narrator(command)
      const play = async (): Promise<number> => {
        const exitCode = await Promise.race([runScript(demo, narrator), interrupted])
        if (exitCode === 0 && narrator.paced && process.stdin.isTTY)
          await Promise.race([runLiveTraffic(demo, narrator), interrupted])
        return exitCode
      }
      const code = await play().finally(demo.close)
      process.stdout.write('', () => process.exit(code))
    })
}
