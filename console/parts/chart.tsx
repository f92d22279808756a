import type { VNode } from 'preact'
import { useLayoutEffect, useRef, useState } from 'preact/hooks'
import uPlot from 'uplot'
import { useCell } from '../cell.js'
import { clock } from '../format.js'
import { dark } from '../theme.js'

const HEIGHT = 150
const FONT = '11px Inter, system-ui, sans-serif'
const DAY_SECONDS = 86_400

interface Series {
  name: string
  tone: 'accent' | 'bad'
  values: (number | null)[]
  /** Shown in the legend while the pointer is elsewhere. */
  summary: string
}

interface Props {
  /** What it shows, for those who cannot see it. */
  label: string
  /** In epoch seconds. */
  times: number[]
  series: Series[]
  /** Bars are stacked, the first series lowest. */
  bars?: boolean
  format(value: number): string
  onPick?(time: number): void
}

export function Chart(props: Props): VNode {
  const { label, times, series, bars, format, onPick } = props
  const frame = useRef<HTMLDivElement>(null)
  const plot = useRef<uPlot | undefined>(undefined)
  const latest = useRef(props)
  latest.current = props
  const [index, setIndex] = useState<number>()
  const isDark = useCell(dark)

  useLayoutEffect(() => {
    const element = frame.current
    if (element === null) return undefined
    const made = new uPlot(optionsFor(element, latest.current, setIndex), dataOf(latest.current), element)
    made.over.addEventListener('click', () => latest.current.onPick?.(made.data[0][made.cursor.idx ?? 0] ?? 0))
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }))
    observer.observe(element)
    plot.current = made
    return () => {
      observer.disconnect()
      made.destroy()
    }
  }, [isDark, bars])
  useLayoutEffect(() => plot.current?.setData(dataOf(latest.current)), [times, series])

  const pointed = index === undefined ? undefined : times[index]
  return (
    <figure class={onPick ? 'chart picks' : 'chart'}>
      <figcaption>
        {series.map(({ name, tone, values, summary }) => (
          <span key={name}>
            <i class={`swatch ${tone}`} />
            <strong>{index === undefined ? summary : format(values[index] ?? 0)}</strong> {name}
          </span>
        ))}
        {pointed !== undefined && <span class="pointed">{clock(pointed * 1000)}</span>}
      </figcaption>
      <div ref={frame} class="plot" role="img" aria-label={label} />
    </figure>
  )
}

/** Each series is drawn over the sum that includes it, so the order is turned round. */
function dataOf({ times, series, bars }: Props): uPlot.AlignedData {
  const stacked = series.map(({ values }, count) =>
    values.map((value, index) =>
      bars ? series.slice(0, count + 1).reduce((sum, below) => sum + (below.values[index] ?? 0), 0) : value,
    ),
  )
  return [times, ...stacked.reverse()]
}

function optionsFor(element: HTMLElement, props: Props, point: (index?: number) => void): uPlot.Options {
  const { series, bars, format } = props
  const style = getComputedStyle(element)
  const colour = (name: string): string => style.getPropertyValue(`--${name}`)
  const axis = { stroke: colour('muted'), font: FONT, ticks: { show: false }, gap: 4 }
  const drawn = series.map(({ tone }): uPlot.Series => {
    const paint = colour(`chart-${tone}`)
    if (!bars) return { stroke: paint, width: 2, points: { size: 5, fill: paint, space: 24 }, spanGaps: true }
    return { fill: paint, width: 0, points: { show: false }, paths: uPlot.paths.bars?.({ size: [0.8] }) }
  })
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, bars ? 16 : 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(most * 1.1, 4)] } },
    series: [{}, ...drawn.reverse()],
    axes: [
      {
        ...axis,
        size: 22,
        space: 64,
        grid: { show: false },
        values: (_plot, ticks, _axis, _space, step) => ticks.map((tick) => tickLabel(tick, step)),
      },
      {
        ...axis,
        size: bars ? 36 : 48,
        space: 28,
        grid: { stroke: colour('line'), width: 1 },
        values: (_plot, ticks) => ticks.map((tick) => (Number.isInteger(tick) ? format(tick) : '')),
      },
    ],
    hooks: { setCursor: [({ cursor }) => point(cursor.idx ?? undefined)] },
  }
}

function tickLabel(seconds: number, stepSeconds: number): string {
  const date = new Date(seconds * 1000)
  const time = date.toTimeString().slice(0, stepSeconds < 60 ? 8 : 5)
  const isDay = stepSeconds >= DAY_SECONDS || time === '00:00'
  return isDay ? date.toLocaleDateString(undefined, { month: 'short', day: 'numeric' }) : time
}
