import type { ComponentChildren, VNode } from 'preact'
import { useEffect } from 'preact/hooks'
import type { Live } from '../live.js'
import { Text } from './text.js'

interface Titled {
  title: string
  /** Beside the title. */
  aside?: ComponentChildren
  actions?: ComponentChildren
  children?: ComponentChildren
}

export function Page({ title, aside, actions, children }: Titled): VNode {
  useEffect(() => {
    document.title = `Metegate: ${title.replace(/\p{C}/gu, '')}`
  }, [title])
  return (
    <>
      <div class="heading">
        <h1>
          <Text>{title}</Text>
        </h1>
        {aside}
        <div class="actions">{actions}</div>
      </div>
      {children}
    </>
  )
}

export function Panel({ title, aside, actions, children }: Titled): VNode {
  return (
    <section class="panel">
      <div class="heading">
        <h2>{title}</h2>
        {aside}
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  )
}

export function Empty({ title, children }: Pick<Titled, 'title' | 'children'>): VNode {
  return (
    <div class="empty">
      <p>
        <strong>{title}</strong>
      </p>
      {children && <p>{children}</p>}
    </div>
  )
}

export function Failure({ message }: { message?: string }): VNode | null {
  if (message === undefined) return null
  return (
    <p class="notice bad" role="alert">
      <Text>{message}</Text>
    </p>
  )
}

export function Loaded<T>({ from, children }: { from: Live<T>; children: (data: T) => VNode }): VNode {
  if (from.error !== undefined) return <Failure message={from.error.message} />
  return from.data === undefined ? <p class="loading">Loading…</p> : children(from.data)
}

/** A page about one thing, until that has been read. */
export function Awaited({ title, from }: { title: string; from: Live<unknown> }): VNode {
  return (
    <Page title={title}>
      <Loaded from={from}>{() => <p />}</Loaded>
    </Page>
  )
}

/** Labelled values. Those that are missing are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): VNode {
  const given = Object.entries(of).filter(([, value]) => value !== undefined && value !== false && value !== '')
  return (
    <dl class="facts">
      {given.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{typeof value === 'string' ? <Text>{value}</Text> : value}</dd>
        </div>
      ))}
    </dl>
  )
}

interface ChoiceProps {
  label: string
  options: readonly string[]
  value: string
  onChange(value: string): void
}

export function Choice({ label, options, value, onChange }: ChoiceProps): VNode {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map((option) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {option}
        </button>
      ))}
    </fieldset>
  )
}

interface Column<Row> {
  name: string
  cell(row: Row): ComponentChildren
  /** `number` aligns right; `wide` takes the room that is left; `minor` is left out on a narrow screen. */
  kind?: string
}

export function Table<Row>({ rows, columns }: { rows: Row[]; columns: (Column<Row> | false)[] }): VNode {
  const shown = columns.filter((column) => column !== false)
  return (
    <table>
      <thead>
        <tr>
          {shown.map(({ name, kind }) => (
            <th key={name} class={kind} scope="col">
              {name}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row, index) => (
          <tr key={index}>
            {shown.map(({ name, kind, cell }) => (
              <td key={name} class={kind}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  )
}
