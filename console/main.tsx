import 'uplot/dist/uPlot.min.css'
import './styles/base.css'
import './styles/shell.css'
import './styles/parts.css'
import './styles/pages.css'
import { render } from 'preact'
import { App } from './app.js'
import { followLinks } from './place.js'
import { followTheme } from './theme.js'

followTheme()
followLinks()
render(<App />, document.body)
