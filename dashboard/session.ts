import { useEffect, useState } from 'preact/hooks';

const KEY = 'contraflow-token';

/** Takes the token out of a sign-in link, so that it is not bookmarked or shown. It lasts as long as the tab. */
function currentToken(): string | undefined {
  const linked = new URLSearchParams(location.hash.slice(1)).get('token');
  if (linked) {
    sessionStorage.setItem(KEY, linked);
    history.replaceState(null, '', location.pathname + location.search);
  }
  return sessionStorage.getItem(KEY) ?? undefined;
}

export function useToken(): [string | undefined, (token?: string) => void] {
  const [token, setToken] = useState(currentToken);
  useEffect(() => {
    window.onhashchange = () => setToken(currentToken());
  }, []);
  const keep = (next?: string): void => {
    if (next) sessionStorage.setItem(KEY, next);
    else sessionStorage.removeItem(KEY);
    setToken(next);
  };
  return [token, keep];
}
