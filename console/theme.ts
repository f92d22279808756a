import { Observable, storedObservable } from './observable.js'

const systemIsDark = matchMedia('(prefers-color-scheme: dark)')
/** The theme that the user chose. It is undefined while the console follows the system's theme. */
const chosenTheme = storedObservable('metegate.theme')

export const darkMode = new Observable(false)

/** Applies the theme now, and again whenever the user or the system changes it. */
export function startTheme(): void {
  const apply = (): void => {
    const isDark = chosenTheme.value === undefined ? systemIsDark.matches : chosenTheme.value === 'dark'
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light'
    darkMode.set(isDark)
  }
  systemIsDark.addEventListener('change', apply)
  chosenTheme.subscribe(apply)
  apply()
}

/** Switches to the other theme. If that is the system's theme, the console follows the system again. */
export function switchTheme(): void {
  const other = darkMode.value ? 'light' : 'dark'
  chosenTheme.set(darkMode.value === systemIsDark.matches ? other : undefined)
}
