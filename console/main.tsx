import 'uplot/dist/uPlot.min.css'
import './styles/base.css'
import './styles/shell.css'
import './styles/components.css'
import './styles/pages.css'
import { render } from 'preact'
import { App } from './app.js'
import { startRouter } from './router.js'
import { startSessions } from './session.js'
import { startTheme } from './theme.js'

startTheme()
startRouter()
startSessions()
render(<App />, document.body)
