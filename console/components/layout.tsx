import type { ButtonHTMLAttributes, ComponentChildren, VNode } from 'preact'
import { useEffect } from 'preact/hooks'
import { number } from '../format.js'
import { useRemembered } from '../page-memory.js'
import type { Polled } from '../polling.js'
import { useQuery } from '../router.js'
import { SafeText } from './inline.js'

interface TitledProps {
  title: string
  /** This is shown beside the title. */
  aside?: ComponentChildren
  /** These are shown at the far end of the title's line. */
  actions?: ComponentChildren
  children?: ComponentChildren
}

/** A line that starts with a heading, which is its child. */
export function HeadingRow({ aside, actions, children }: Omit<TitledProps, 'title'>): VNode {
  return (
    <div class="heading">
      {children}
      {aside}
      <div class="actions">{actions}</div>
    </div>
  )
}

/** The frame of every page. It also sets the tab's title, without any control characters that an agent put in it. */
export function PageLayout({ title, aside, actions, children }: TitledProps): VNode {
  useEffect(() => {
    document.title = `Metegate: ${title.replace(/\p{C}/gu, '')}`
  }, [title])
  return (
    <>
      <HeadingRow aside={aside} actions={actions}>
        <h1>
          <SafeText>{title}</SafeText>
        </h1>
      </HeadingRow>
      {children}
    </>
  )
}

export function Panel({ title, aside, actions, children }: TitledProps): VNode {
  return (
    <section class="panel">
      <HeadingRow aside={aside} actions={actions}>
        <h2>{title}</h2>
      </HeadingRow>
      {children}
    </section>
  )
}

export function EmptyState({ title, children }: Pick<TitledProps, 'title' | 'children'>): VNode {
  return (
    <div class="empty">
      <p>
        <strong>{title}</strong>
      </p>
      {children && <p>{children}</p>}
    </div>
  )
}

export function ErrorNotice({ message }: { message?: string }): VNode | null {
  if (message === undefined) return null
  return (
    <p class="notice bad" role="alert">
      <SafeText>{message}</SafeText>
    </p>
  )
}

/** Stands in for data that has not arrived. It shows the error if there is one. */
export function Loading({ error }: { error?: string }): VNode {
  return error === undefined ? <p class="loading">Loading…</p> : <ErrorNotice message={error} />
}

/** Renders a poll's data with `children` once it has arrived. */
export function Loaded<T>({ from, children }: { from: Polled<T>; children: (data: T) => VNode }): VNode {
  return from.data === undefined ? <Loading error={from.error?.message} /> : children(from.data)
}

/** Stands in for a whole page whose data has not arrived. */
export function LoadingPage({ title, error }: { title: string; error?: string }): VNode {
  return (
    <PageLayout title={title}>
      <Loading error={error} />
    </PageLayout>
  )
}

/** A button that looks like a link. */
export function TextButton(props: ButtonHTMLAttributes): VNode {
  return <button type="button" class="plain" {...props} />
}

interface ShowMoreProps<T> {
  /** Tells the list apart from the page's others. */
  name: string
  items: T[]
  initial: number
  children(shown: T[]): VNode
}

/** Renders the first items of a list with `children`, and a button that shows more. */
export function ShowMore<T>({ name, items, initial, children }: ShowMoreProps<T>): VNode {
  const [count, setCount] = useRemembered(`shown ${name}`, initial)
  return (
    <>
      {children(items.slice(0, count))}
      {items.length > count && (
        <p class="more muted">
          These are {number(count)} of {number(items.length)}.{' '}
          <TextButton onClick={() => setCount(count * 4)}>Show more</TextButton>
        </p>
      )}
    </>
  )
}

/** A field that keeps its text in the address, as `search`. */
export function SearchField({ hint }: { hint: string }): VNode {
  const [{ search = '' }, setQuery] = useQuery()
  return (
    <input
      type="search"
      class="search"
      aria-label={`Search: ${hint}`}
      placeholder={hint}
      value={search}
      onInput={({ currentTarget }) => setQuery({ search: currentTarget.value }, 'replaceState')}
    />
  )
}

/** Lists values by their labels, and leaves out those that are undefined, false or empty. */
export function FactList({ of }: { of: Record<string, ComponentChildren> }): VNode {
  const given = Object.entries(of).filter(([, value]) => value !== undefined && value !== false && value !== '')
  return (
    <dl class="facts">
      {given.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{typeof value === 'string' ? <SafeText>{value}</SafeText> : value}</dd>
        </div>
      ))}
    </dl>
  )
}

interface ToggleGroupProps {
  label: string
  options: readonly string[]
  value: string
  onChange(value: string): void
}

/** A row of buttons, of which one is selected. */
export function ToggleGroup({ label, options, value, onChange }: ToggleGroupProps): VNode {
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

interface TableColumn<Row> {
  name: string
  cell(row: Row): ComponentChildren
  /** CSS classes: `number` aligns right, `wide` takes the spare room, `prose` wraps, and `minor` hides on phones. */
  kind?: string
}

/** A table with a header row. A column that is `false` is left out. */
export function DataTable<Row>({ rows, columns }: { rows: Row[]; columns: (TableColumn<Row> | false)[] }): VNode {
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
