import type { VNode } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import { Api } from './api.js';
import { clock } from './format.js';
import { Header } from './header.js';
import { useLive } from './live.js';
import { go, Pages, usePage, useRoute } from './navigation.js';
import { Empty } from './parts.js';
import { useToken } from './session.js';
import { SignIn } from './sign-in.js';
import { type Theme, useTheme } from './theme.js';
import { Workspace } from './workspace.js';

export function App(): VNode {
  const [token, setToken] = useToken();
  const [theme, toggleTheme] = useTheme();
  const [refusal, setRefusal] = useState<string>();
  const signOut = (why?: string): void => {
    setRefusal(why);
    setToken(undefined);
  };
  if (!token) return <SignIn refusal={refusal} onToken={setToken} />;
  return <SignedIn key={token} token={token} theme={theme} onTheme={toggleTheme} onSignOut={signOut} />;
}

interface Props {
  token: string;
  theme: Theme;
  onTheme(): void;
  onSignOut(why?: string): void;
}

function SignedIn({ token, theme, onTheme, onSignOut }: Props): VNode {
  const route = useRoute();
  const { workflow } = route;
  const api = useMemo(() => new Api(token, workflow), [token, workflow]);
  const { live, error } = useLive(api);
  const choose = (name?: string): void => go({ workflow: name, page: route.page }, 'replaceState');
  const page = usePage(route, live);
  useEffect(() => {
    if (error?.status === 401) onSignOut('The runtime does not know that token.');
    if (error?.status === 403) onSignOut('That token can only post messages. Use the full or the read token.');
    if (error?.status === 404) choose(undefined);
  }, [error]);

  return (
    <div class={error ? 'app stale' : 'app'}>
      <Header {...{ live, theme, onTheme }} offline={!!error} onWorkflow={choose} onSignOut={() => onSignOut()}>
        {live && <Pages page={page} />}
      </Header>
      {error && (
        <p class="banner bad" role="alert">
          <strong>{error.message}.</strong> Trying again.
          {live && ` What you see is from ${clock(live.receivedAt)}.`}
        </p>
      )}
      {live ? (
        <Workspace key={live.status.name} {...{ api, live, route, page, theme }} />
      ) : (
        <Empty title="Connecting…" />
      )}
    </div>
  );
}
