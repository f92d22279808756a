import { Cell, storedCell } from './cell.js'

const systemIsDark = matchMedia('(prefers-color-scheme: dark)')
const chosen = storedCell('metegate.theme')

export const dark = new Cell(false)

export function followTheme(): void {
  const apply = (): void => {
    const isDark = chosen.value === undefined ? systemIsDark.matches : chosen.value === 'dark'
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light'
    dark.set(isDark)
  }
  systemIsDark.addEventListener('change', apply)
  chosen.watch(apply)
  apply()
}

/** Choosing what the system has goes back to following the system. */
export function switchTheme(): void {
  const other = dark.value ? 'light' : 'dark'
  chosen.set(dark.value === systemIsDark.matches ? other : undefined)
}
