import type { VNode } from 'preact'
import { useEffect, useRef } from 'preact/hooks'
import type { Role, User } from '#metegate/auth/users'
import { lostSince, session, signOut } from './api.js'
import { useCell } from './cell.js'
import { clock } from './format.js'
import icon from './icon.svg'
import { useLive } from './live.js'
import { ApprovalPage, ApprovalsPage } from './pages/approvals.js'
import { GrantPage } from './pages/grant.js'
import { GrantsPage } from './pages/grants.js'
import { HostPage } from './pages/host.js'
import { HostsPage } from './pages/hosts.js'
import { LedgerPage } from './pages/ledger.js'
import { OverviewPage } from './pages/overview.js'
import { SignIn } from './pages/sign-in.js'
import { SitesPage } from './pages/sites.js'
import { StatementPage } from './pages/statement.js'
import { Empty, Page } from './parts/layout.js'
import { go, href, place } from './place.js'
import { dark, switchTheme } from './theme.js'
import { Me, may } from './user.js'

interface Section {
  path: string
  /** Its name in the navigation, if it is there. */
  name?: string
  roles: Role[]
  All?: () => VNode
  One?: (props: { id: string }) => VNode
}

const SECTIONS: Section[] = [
  {
    path: 'approvals',
    name: 'Approvals',
    roles: ['approver', 'issuer', 'auditor'],
    All: ApprovalsPage,
    One: ApprovalPage,
  },
  { path: 'overview', name: 'Overview', roles: ['auditor'], All: OverviewPage },
  { path: 'grants', name: 'Grants', roles: ['issuer', 'auditor'], All: GrantsPage, One: GrantPage },
  { path: 'hosts', name: 'Hosts', roles: ['auditor'], All: HostsPage, One: HostPage },
  { path: 'sites', name: 'Sites', roles: ['issuer', 'auditor'], All: SitesPage },
  { path: 'ledger', name: 'Ledger', roles: ['auditor'], All: LedgerPage },
  { path: 'statement', roles: ['auditor'], One: StatementPage },
]

export function App(): VNode {
  const token = useCell(session)
  const code = /^#(mgl_.*)/.exec(useCell(place).hash)?.[1]
  const lost = useCell(lostSince)
  return (
    <>
      {lost !== undefined && (
        <p class="lost" role="alert">
          <strong>The gateway has not answered since {clock(lost)}.</strong> What you see may be out of date. Retrying…
        </p>
      )}
      {token === undefined || code !== undefined ? <SignIn code={code} /> : <Shell key={token} />}
    </>
  )
}

function Shell(): VNode | null {
  const me = useLive<User>('/v1/me', {}, 5000).data
  const pending = useLive<{ pending: number }>('/v1/approvals/count').data?.pending
  const { pathname } = useCell(place)
  const [, , path = '', id] = pathname.split('/')
  const main = useRef<HTMLElement>(null)
  const shown = useRef(pathname)

  // Approvals come first, when there are any.
  useEffect(() => {
    if (path !== '' || me === undefined || pending === undefined) return
    const home = href(pending === 0 && may(me, ['auditor']) ? 'overview' : 'approvals')
    shown.current = home
    go(home, 'replaceState')
  }, [path, me, pending])

  useEffect(() => {
    if (shown.current === pathname) return
    shown.current = pathname
    scrollTo(0, 0)
    main.current?.focus({ preventScroll: true })
  }, [pathname])

  if (me === undefined) return null
  return (
    <Me.Provider value={me}>
      <div class="shell">
        <Navigation me={me} current={path === 'statement' ? 'grants' : path} pending={pending ?? 0} />
        <main id="main" ref={main} tabIndex={-1} key={pathname}>
          {path !== '' && pageAt(me, path, id || undefined)}
        </main>
      </div>
    </Me.Provider>
  )
}

function pageAt(me: User, path: string, id: string | undefined): VNode {
  const { roles, All, One } = SECTIONS.find((section) => section.path === path) ?? {}
  if (roles !== undefined && !may(me, roles)) {
    return (
      <Page title="Not part of your role">
        <Empty title={`This page takes the role ${[...roles, 'operator'].join(' or ')}.`}>
          You are signed in as {me.name} ({me.roles.join(', ')}).
        </Empty>
      </Page>
    )
  }
  // The id stays as the address spells it, which is how it goes into the paths of the API.
  if (id !== undefined && One !== undefined) return <One id={id} />
  if (id === undefined && All !== undefined) return <All />
  return (
    <Page title="No such page">
      <Empty title="The console has no page at this address." />
    </Page>
  )
}

function Navigation({ me, current, pending }: { me: User; current: string; pending: number }): VNode {
  const isDark = useCell(dark)
  return (
    <header class="side">
      <a class="skip" href="#main">
        Skip to the page
      </a>
      <a class="brand" href="/console/">
        <img src={icon} alt="" width="22" height="22" />
        Metegate
      </a>
      <nav aria-label="Sections">
        {SECTIONS.filter(({ name, roles }) => name !== undefined && may(me, roles)).map(({ path, name }) => (
          <a key={path} href={href(path)} aria-current={path === current ? 'page' : undefined}>
            {name}
            {path === 'approvals' && pending > 0 && <span class="count">{pending}</span>}
          </a>
        ))}
      </nav>
      <div class="account">
        <p>
          <strong>{me.name}</strong>
          {me.roles.join() !== me.name && <small>{me.roles.join(', ')}</small>}
        </p>
        <button type="button" class="plain" onClick={switchTheme} aria-label={`${isDark ? 'Light' : 'Dark'} theme`}>
          {isDark ? 'Light' : 'Dark'}
        </button>
        <button type="button" class="plain" onClick={signOut}>
          Sign out
        </button>
      </div>
    </header>
  )
}
