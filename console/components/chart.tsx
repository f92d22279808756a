import type { VNode } from 'preact'
import { useLayoutEffect, useRef, useState } from 'preact/hooks'
import uPlot from 'uplot'
import { shortTime } from '../format.js'
import { useObservable } from '../observable.js'
import { darkMode } from '../theme.js'

/** The plot's height. `.chart .plot` in components.css reserves the same height. */
const HEIGHT_PX = 150
const FONT = '11px Inter, system-ui, sans-serif'
const DAY_SECONDS = 86_400
/** On a plain scale the ticks fall on midnight in UTC. Half a day at each end makes room for the outer bars. */
const DAILY_SCALE: uPlot.Scale = {
  time: false,
  range: (plot) => [
    (plot.data[0][0] ?? 0) - DAY_SECONDS / 2,
    (plot.data[0][plot.data[0].length - 1] ?? 0) + DAY_SECONDS / 2,
  ],
}
const DAILY_TICK_STEPS = [1, 2, 7, 14, 28, 56].map((days) => days * DAY_SECONDS)

interface ChartSeries {
  name: string
  tone: 'accent' | 'warn' | 'bad'
  values: (number | null)[]
  /** The legend shows this figure while the pointer is not over the chart. */
  summary: string
}

interface ChartProps {
  /** A description of the chart, for screen readers. */
  label: string
  /** The time of each point, in epoch seconds. */
  times: number[]
  series: ChartSeries[]
  /** Whether to draw stacked bars, with the first series lowest, instead of lines. */
  bars?: boolean
  /** Whether each point is a day in UTC, whose date is the same in every time zone. */
  daily?: boolean
  format(value: number): string
  /** Called with the time of the point that the user clicks. */
  onPick?(time: number): void
}

/** A chart over time. The plot is rebuilt when the theme changes, and otherwise only given new data. */
export function Chart(props: ChartProps): VNode {
  const { label, times, series, bars, daily, format, onPick } = props
  const container = useRef<HTMLDivElement>(null)
  const plot = useRef<uPlot | undefined>(undefined)
  const latestProps = useRef(props)
  latestProps.current = props
  const [hoveredIndex, setHoveredIndex] = useState<number>()
  const isDark = useObservable(darkMode)

  useLayoutEffect(() => {
    const element = container.current
    if (element === null) return undefined
    const created = new uPlot(
      plotOptions(element, latestProps.current, setHoveredIndex),
      plotData(latestProps.current),
      element,
    )
    created.over.addEventListener('click', () =>
      latestProps.current.onPick?.(created.data[0][created.cursor.idx ?? 0] ?? 0),
    )
    const observer = new ResizeObserver(() => created.setSize({ width: element.clientWidth, height: HEIGHT_PX }))
    observer.observe(element)
    plot.current = created
    return () => {
      observer.disconnect()
      created.destroy()
    }
  }, [isDark, bars])
  useLayoutEffect(() => plot.current?.setData(plotData(latestProps.current)), [times, series])

  const hoveredTime = hoveredIndex === undefined ? undefined : times[hoveredIndex]
  return (
    <figure class={onPick ? 'chart clickable' : 'chart'}>
      <figcaption>
        {series.map(({ name, tone, values, summary }) => (
          <span key={name}>
            <i class={`swatch ${tone}`} />
            <strong>{hoveredIndex === undefined ? summary : format(values[hoveredIndex] ?? 0)}</strong> {name}
          </span>
        ))}
        {hoveredTime !== undefined && (
          <span class="hovered-time">{daily ? dayLabel(hoveredTime, 'UTC') : shortTime(hoveredTime * 1000)}</span>
        )}
      </figcaption>
      <div ref={container} class="plot" role="img" aria-label={label} />
    </figure>
  )
}

/** Stacks bars by giving each series the running sum. The order is reversed so that the tallest is painted first. */
function plotData({ times, series, bars }: ChartProps): uPlot.AlignedData {
  const stacked = series.map(({ values }, layer) =>
    values.map((value, index) =>
      bars ? series.slice(0, layer + 1).reduce((sum, below) => sum + (below.values[index] ?? 0), 0) : value,
    ),
  )
  return [times, ...stacked.reverse()]
}

function plotOptions(element: HTMLElement, props: ChartProps, onHover: (index?: number) => void): uPlot.Options {
  const { series, bars, daily, format } = props
  const style = getComputedStyle(element)
  const colour = (name: string): string => style.getPropertyValue(`--${name}`)
  const axis = { stroke: colour('muted'), font: FONT, ticks: { show: false }, gap: 4 }
  const plotSeries = series.map(({ tone }): uPlot.Series => {
    const seriesColour = colour(`chart-${tone}`)
    if (!bars)
      return { stroke: seriesColour, width: 2, points: { size: 5, fill: seriesColour, space: 24 }, spanGaps: true }
    return { fill: seriesColour, width: 0, points: { show: false }, paths: uPlot.paths.bars?.({ size: [0.8] }) }
  })
  return {
    width: element.clientWidth,
    height: HEIGHT_PX,
    padding: [8, bars ? 16 : 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: { x: daily ? DAILY_SCALE : {}, y: { range: (_plot, _min, max) => [0, Math.max(max * 1.1, 4)] } },
    series: [{}, ...plotSeries.reverse()],
    axes: [
      {
        ...axis,
        size: 22,
        space: 64,
        grid: { show: false },
        ...(daily && { incrs: DAILY_TICK_STEPS }),
        values: (_plot, ticks, _axis, _space, step) =>
          ticks.map((tick) => (daily ? dayLabel(tick, 'UTC') : tickLabel(tick, step))),
      },
      {
        ...axis,
        size: valueAxisWidth(props),
        space: 28,
        grid: { stroke: colour('line'), width: 1 },
        values: (_plot, ticks) => ticks.map((tick) => (Number.isInteger(tick) ? format(tick) : '')),
      },
    ],
    hooks: { setCursor: [({ cursor }) => onHover(cursor.idx ?? undefined)] },
  }
}

/** A day's labels are amounts of money, which are longer than counts. */
function valueAxisWidth({ bars, daily }: ChartProps): number {
  if (daily) return 64
  return bars ? 36 : 48
}

function dayLabel(seconds: number, timeZone?: string): string {
  return new Date(seconds * 1000).toLocaleDateString(undefined, { month: 'short', day: 'numeric', timeZone })
}

function tickLabel(seconds: number, stepSeconds: number): string {
  const date = new Date(seconds * 1000)
  const time = date.toTimeString().slice(0, stepSeconds < 60 ? 8 : 5)
  const isDay = stepSeconds >= DAY_SECONDS || time === '00:00'
  return isDay ? dayLabel(seconds) : time
}
