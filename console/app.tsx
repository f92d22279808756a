// The console's frame: it shows the sign-in form, or else the navigation and the page that the URL names.
// `pages/` has a folder for each section, and `components/` has what several sections share.
import type { VNode } from 'preact'
import { useEffect, useLayoutEffect, useRef } from 'preact/hooks'
import type { ApprovalCounts } from '#metegate/api/admin/approvals'
import { hasRole, type Role } from '#metegate/auth/roles'
import { Team } from '#metegate/auth/team'
import type { User } from '#metegate/auth/users'
import { offlineSince, sessionToken } from './api.js'
import { EmptyState, PageLayout, TextButton } from './components/layout.js'
import { CurrentUser } from './current-user.js'
import { shortTime } from './format.js'
import icon from './icon.svg'
import { useObservable } from './observable.js'
import { historyEntry, recall } from './page-memory.js'
import { ApprovalDetailPage, ApprovalsPage } from './pages/approvals/list.js'
import { GrantDetailPage } from './pages/grants/detail.js'
import { GrantsPage } from './pages/grants/list.js'
import { StatementPage } from './pages/grants/statement.js'
import { HostDetailPage } from './pages/hosts/detail.js'
import { HostsPage } from './pages/hosts/list.js'
import { LedgerSearchPage } from './pages/ledger/search.js'
import { OverviewPage } from './pages/overview/overview.js'
import { SignIn } from './pages/sign-in.js'
import { CALLBACK_PATH } from './pages/single-sign-on.js'
import { SitesPage } from './pages/sites/list.js'
import { SpendPage } from './pages/spend/spend.js'
import { usePolled } from './polling.js'
import { currentUrl, href, navigate } from './router.js'
import { isSignOutLate, linkProblem, signOut, unendedSessions } from './session.js'
import { darkMode, switchTheme } from './theme.js'

interface ConsoleSection {
  path: string
  /** The section's label in the navigation. A section without one is reached only by links. */
  name?: string
  /** A user needs one of these roles to open the section. */
  roles: Role[]
  /** Set if the section is not for a user whose role is limited to some profiles. */
  wholeGateway?: boolean
  /** The page at `/console/PATH`. */
  List?: () => VNode
  /** The page at `/console/PATH/ID`. */
  Detail?: (props: { id: string }) => VNode
}

/** The user is read again this often, to notice a session that has ended. The value is a round guess. */
const USER_POLL_MS = 5000

const APPROVAL_ROLES: Role[] = ['approver', 'issuer', 'auditor']

const SECTIONS: ConsoleSection[] = [
  { path: 'approvals', name: 'Approvals', roles: APPROVAL_ROLES, List: ApprovalsPage, Detail: ApprovalDetailPage },
  { path: 'overview', name: 'Overview', roles: ['auditor'], List: OverviewPage },
  { path: 'spend', name: 'Spend', roles: ['auditor'], List: SpendPage },
  { path: 'grants', name: 'Grants', roles: ['issuer', 'auditor'], List: GrantsPage, Detail: GrantDetailPage },
  { path: 'hosts', name: 'Hosts', roles: ['auditor'], wholeGateway: true, List: HostsPage, Detail: HostDetailPage },
  { path: 'sites', name: 'Sites', roles: ['issuer', 'auditor'], List: SitesPage },
  { path: 'ledger', name: 'Ledger', roles: ['auditor'], List: LedgerSearchPage },
  { path: 'statement', roles: ['auditor'], Detail: StatementPage },
]

export function App(): VNode {
  const token = useObservable(sessionToken)
  const { hash, pathname } = useObservable(currentUrl)
  const linkCode = /^#(mgl_.*)/.exec(hash)?.[1]
  const isSigningIn = token === undefined || linkCode !== undefined || pathname === CALLBACK_PATH
  const offlineAt = useObservable(offlineSince)
  const isLate = useObservable(isSignOutLate)
  const isSigningOut = useObservable(unendedSessions) !== undefined && isLate
  return (
    <>
      {isSigningOut && token === undefined && (
        <p class="offline" role="alert">
          <strong>Your session has not ended yet, because the gateway did not answer.</strong> Keep this tab open until
          this message goes. Retrying…
        </p>
      )}
      {offlineAt !== undefined && token !== undefined && (
        <p class="offline" role="alert">
          <strong>The gateway has not answered since {shortTime(offlineAt)}.</strong> What you see may be out of date.
          Retrying…
        </p>
      )}
      {isSigningIn ? <SignIn linkCode={linkCode} /> : <Shell key={token} />}
    </>
  )
}

function Shell(): VNode | null {
  const user = usePolled<User>('/v1/me', {}, USER_POLL_MS).data
  const { pending, awaiting_you = 0 } = usePolled<ApprovalCounts>('/v1/approvals/count').data ?? {}
  const problem = useObservable(linkProblem)
  const { pathname } = useObservable(currentUrl)
  const [, , path = '', id] = pathname.split('/')
  const main = useRef<HTMLElement>(null)
  const shownPath = useRef(pathname)

  // The console's root leads to the approvals if any are pending, and otherwise to the overview if the user may see it.
  useEffect(() => {
    if (path !== '' || user === undefined || pending === undefined) return
    const home = href(pending === 0 && hasRole(user, ['auditor']) ? 'overview' : 'approvals')
    shownPath.current = home
    navigate(home, 'replaceState')
  }, [path, user, pending])

  // A new page starts at its top and has the focus, as after a page load. Back returns to where the reader was.
  useLayoutEffect(() => {
    const isNewPage = shownPath.current !== pathname
    shownPath.current = pathname
    scrollTo(0, recall<number>('scroll') ?? (isNewPage ? 0 : scrollY))
    if (isNewPage) main.current?.focus({ preventScroll: true })
  }, [pathname, historyEntry()])

  if (user === undefined) return null
  return (
    <CurrentUser.Provider value={user}>
      <div class="shell">
        <Navigation user={user} current={path === 'statement' ? 'grants' : path} pending={awaiting_you} />
        <main id="main" ref={main} tabIndex={-1} key={pathname}>
          {problem && (
            <p class="notice warn" role="alert">
              {problem} You are still signed in as {user.name}.{' '}
              <TextButton onClick={() => linkProblem.set(undefined)}>Dismiss</TextButton>
            </p>
          )}
          {path !== '' && renderPage(user, path, id || undefined)}
        </main>
      </div>
    </CurrentUser.Provider>
  )
}

function mayOpen(user: User, { roles, wholeGateway }: ConsoleSection): boolean {
  return hasRole(user, roles) && !(wholeGateway && new Team(user, roles).isLimited)
}

function renderPage(user: User, path: string, id: string | undefined): VNode {
  const section = SECTIONS.find((one) => one.path === path)
  const { List, Detail } = section ?? {}
  if (section !== undefined && !mayOpen(user, section)) {
    const needed = [...section.roles, 'operator'].join(' or ')
    return (
      <PageLayout title="Not part of your role">
        <EmptyState
          title={`This page takes the role ${needed}${section.wholeGateway ? ', for the whole gateway' : ''}.`}
        >
          You are signed in as {user.name} ({user.roles.join(', ')}).
        </EmptyState>
      </PageLayout>
    )
  }
  // The id stays percent-encoded, because the page puts it straight into a path of the admin API.
  if (id !== undefined && Detail !== undefined) return <Detail id={id} />
  if (id === undefined && List !== undefined) return <List />
  return (
    <PageLayout title="No such page">
      <EmptyState title="The console has no page at this address." />
    </PageLayout>
  )
}

function Navigation({ user, current, pending }: { user: User; current: string; pending: number }): VNode {
  const isDark = useObservable(darkMode)
  return (
    <header class="sidebar">
      <a class="skip" href="#main">
        Skip to the page
      </a>
      <a class="brand" href="/console/">
        <img src={icon} alt="" width="22" height="22" />
        Metegate
      </a>
      <nav aria-label="Sections">
        {SECTIONS.filter((section) => section.name !== undefined && mayOpen(user, section)).map(({ path, name }) => (
          <a key={path} href={href(path)} aria-current={path === current ? 'page' : undefined}>
            {name}
            {path === 'approvals' && pending > 0 && <span class="count">{pending}</span>}
          </a>
        ))}
      </nav>
      <div class="account">
        <p>
          <strong>{user.name}</strong>
          {user.roles.join() !== user.name && <small>{user.roles.join(', ')}</small>}
          {user.profiles !== undefined && <small>for {user.profiles.join(', ')}</small>}
        </p>
        <TextButton onClick={switchTheme} aria-label={`${isDark ? 'Light' : 'Dark'} theme`}>
          {isDark ? 'Light' : 'Dark'}
        </TextButton>
        <TextButton onClick={signOut}>Sign out</TextButton>
      </div>
    </header>
  )
}
