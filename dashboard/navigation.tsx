/** Which page is shown. It is kept in the address, so that a reload, a bookmark and the Back button work. */
import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { Live } from './live.js';

export interface Route {
  workflow?: string;
  page?: string;
  /** On a vehicle's page: the last so many milliseconds, or two times, and a moment between them. */
  vehicle?: string;
  last?: string;
  since?: string;
  until?: string;
  at?: string;
}

export type Page = 'fleet' | 'workflow';

const current = (): Route => Object.fromEntries(new URLSearchParams(location.search));

function addressOf(route: Route): string {
  const given = Object.entries({ workflow: current().workflow, ...route }).filter(([, value]) => value !== undefined);
  return given.length > 0 ? `?${new URLSearchParams(given as [string, string][])}` : location.pathname;
}

/** Stays in the same workflow, unless the route names one. */
export function go(route: Route, how: 'pushState' | 'replaceState' = 'pushState'): void {
  history[how](null, '', addressOf(route));
  dispatchEvent(new PopStateEvent('popstate'));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = (): void => setRoute(current());
    addEventListener('popstate', follow);
    return () => removeEventListener('popstate', follow);
  }, []);
  return route;
}

/** A workflow opens on its fleet if it declares what to show there. A later change does not turn the page. */
export function usePage({ page, vehicle }: Route, live?: Live): Page {
  const first = useMemo(() => (live?.views.some(({ show }) => show) ? 'fleet' : 'workflow'), [live?.status.name]);
  if (vehicle !== undefined) return 'fleet';
  return page === 'fleet' || page === 'workflow' ? page : first;
}

export function Link({ to, current, children }: { to: Route; current?: boolean; children: ComponentChildren }): VNode {
  const follow = (event: MouseEvent): void => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
    scrollTo(0, 0);
  };
  return (
    <a href={addressOf(to)} aria-current={current ? 'page' : undefined} onClick={follow}>
      {children}
    </a>
  );
}

export function Pages({ page }: { page: Page }): VNode {
  return (
    <nav class="pages" aria-label="Pages">
      <Link to={{ page: 'fleet' }} current={page === 'fleet'}>
        Fleet
      </Link>
      <Link to={{ page: 'workflow' }} current={page === 'workflow'}>
        Workflow
      </Link>
    </nav>
  );
}
