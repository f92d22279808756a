// Says what SQL can do, from the parse tree that PostgreSQL makes of it.
import type {
  A_Indirection,
  ColumnRef,
  DropStmt,
  RangeFunction,
  RangeVar,
  RawStmt,
  Node as SqlNode,
  WithClause,
} from 'libpg-query'
import { HARMLESS_FUNCTIONS } from './sql-functions.js'

/** `EXPLAIN` is as harmless as the statement inside it, which is judged too. */
const READING_STATEMENTS = ['SelectStmt', 'ExplainStmt', 'VariableShowStmt']
/** These make a `SELECT` create a table or lock rows. */
const WRITING_CLAUSES = ['intoClause', 'lockingClause']
/** The kinds of object that a `DROP` names and that count as tables. */
const DROPPED_RELATIONS = ['OBJECT_TABLE', 'OBJECT_VIEW', 'OBJECT_MATVIEW', 'OBJECT_FOREIGN_TABLE']
/** The columns of PostgreSQL's own functions that give rows, such as `jsonb_each`. */
const BUILT_IN_COLUMNS = ['key', 'value', 'ordinality']

export interface SqlFacts {
  read_only: boolean
  tables: string[]
  functions: string[]
}

/** The facts of all the statements together. Throws if there is none. */
export function sqlFacts(statements: RawStmt[] = []): SqlFacts {
  if (statements.length === 0) throw new Error('there is no statement')
  const walk = new SqlWalk()
  walk.visit(statements, new Set())
  return walk.facts()
}

class SqlWalk {
  private writes = false
  private readonly tables = new Set<string>()
  private readonly functions = new Set<string>()
  /** Each `ALIAS.NAME` in the text, and each function in a `FROM`. */
  private readonly qualifiedColumns: string[][] = []
  private readonly rangeFunctions: RangeFunction[] = []

  facts(): SqlFacts {
    const functions = [...new Set([...this.functions, ...this.callsAsColumns()])]
    const read_only = !this.writes && functions.every((name) => HARMLESS_FUNCTIONS.has(name))
    return { read_only, tables: [...this.tables], functions }
  }

  /** `ctes` has the names that mean a `WITH` query here, and not a table. The casts follow from the members' names. */
  visit(node: unknown, outerCtes: ReadonlySet<string>): void {
    if (typeof node !== 'object' || node === null) return
    const ctes = 'withClause' in node ? this.visitWith(node.withClause as WithClause, outerCtes) : outerCtes
    // The target of a write has no `RangeVar` around it, and is a table even if a `WITH` query has its name.
    if ('relname' in node) this.tables.add(tableName(node as RangeVar))
    for (const [key, child] of Object.entries(node)) {
      this.note(key, child)
      const isCte = key === 'RangeVar' && child.schemaname === undefined && ctes.has(child.relname)
      // `FOR UPDATE OF` names aliases.
      if (!isCte && key !== 'withClause' && key !== 'lockedRels') this.visit(child, ctes)
    }
  }

  /** A query sees those before it. Only under `RECURSIVE` does it see itself and those after it. */
  private visitWith({ ctes: queries = [], recursive }: WithClause, outer: ReadonlySet<string>): ReadonlySet<string> {
    const named = queries.flatMap((query) => ('CommonTableExpr' in query ? query.CommonTableExpr : []))
    const visible = new Set(outer)
    if (recursive) for (const { ctename = '' } of named) visible.add(ctename)
    for (const query of named) {
      this.visit(query, visible)
      visible.add(query.ctename ?? '')
    }
    return visible
  }

  private note(key: string, child: unknown): void {
    if ((key.endsWith('Stmt') && !READING_STATEMENTS.includes(key)) || WRITING_CLAUSES.includes(key)) this.writes = true
    if (key === 'funcname' && Array.isArray(child)) this.functions.add(functionName(child))
    // An operator with a schema of its own runs that schema's function.
    const isOperator = ['name', 'operName', 'useOp'].includes(key) && Array.isArray(child)
    if (isOperator && child.length > 1 && wordsOf(child)[0] !== 'pg_catalog') this.functions.add(functionName(child))
    if (key === 'RangeFunction') this.rangeFunctions.push(child as RangeFunction)
    if (key === 'ColumnRef') this.qualifiedColumns.push(wordsOf((child as ColumnRef).fields))
    // PostgreSQL reads `(X).NAME` as `NAME(X)` if X has no such field, which only the database knows.
    if (key === 'A_Indirection')
      for (const name of wordsOf((child as A_Indirection).indirection)) this.functions.add(name)
    // Settings can hold secrets, so a rule that names its tables must not let `SHOW` through.
    if (key === 'VariableShowStmt') this.tables.add('pg_settings')
    if (key === 'DropStmt') this.noteDropped(child as DropStmt)
  }

  private noteDropped({ removeType = '', objects = [] }: Omit<DropStmt, 'removeType'> & { removeType?: string }): void {
    if (!DROPPED_RELATIONS.includes(removeType)) return
    for (const object of objects) if ('List' in object) this.tables.add(qualified(wordsOf(object.List.items)))
  }

  /** In `SELECT f.pg_sleep FROM abs(9) f`, what looks like a column calls a function with the value of `f`. */
  private callsAsColumns(): string[] {
    const columnsByAlias = new Map<string | undefined, string[][]>()
    for (const range of this.rangeFunctions) {
      const { alias, coldeflist = [] } = range
      const defined = coldeflist.flatMap((column) => ('ColumnDef' in column ? (column.ColumnDef.colname ?? []) : []))
      const columns =
        alias?.colnames === undefined && defined.length === 0 ? BUILT_IN_COLUMNS : wordsOf(alias?.colnames)
      const lists = columnsByAlias.get(aliasOf(range)) ?? []
      lists.push([...columns, ...defined])
      columnsByAlias.set(aliasOf(range), lists)
    }
    const isUndeclared = (alias: string | undefined, name: string): boolean =>
      columnsByAlias.get(alias)?.some((columns) => !columns.includes(name)) === true
    return this.qualifiedColumns.flatMap(([alias, name]) =>
      name !== undefined && (isUndeclared(alias, name) || isUndeclared(undefined, name)) ? name : [],
    )
  }
}

/** A call is named after its function. The name of any other expression is unknown here, so it may be any alias. */
function aliasOf({ alias, functions: [first] = [] }: RangeFunction): string | undefined {
  const [expression] = (first && 'List' in first && first.List.items) || []
  const call = expression && 'FuncCall' in expression ? expression.FuncCall : undefined
  return alias?.aliasname ?? wordsOf(call?.funcname).at(-1)
}

function tableName({ catalogname, schemaname, relname }: RangeVar): string {
  return qualified([catalogname, schemaname, relname].filter((word) => word !== undefined))
}

/** PostgreSQL's own functions go without their schema, which the parser adds to some of them. */
function functionName(parts: SqlNode[]): string {
  const words = wordsOf(parts)
  return qualified(words.length === 2 && words[0] === 'pg_catalog' ? words.slice(1) : words)
}

/** A word with a dot in it stays in quotes, so that it cannot pass for a schema and a name. */
function qualified(words: string[]): string {
  return words.map((word) => (/[."]/.test(word) ? `"${word.replaceAll('"', '""')}"` : word)).join('.')
}

function wordsOf(nodes: SqlNode[] = []): string[] {
  return nodes.flatMap((node) => ('String' in node ? (node.String.sval ?? []) : []))
}
