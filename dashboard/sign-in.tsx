import type { VNode } from 'preact';
import { submitted } from './hooks.js';
import { Brand } from './parts.js';

export function SignIn({ refusal, onToken }: { refusal?: string; onToken(token: string): void }): VNode {
  return (
    <main class="sign-in">
      <form class="card fields" onSubmit={submitted((form) => onToken(String(form.get('token')).trim()))}>
        <Brand />
        <p class="muted">
          Run <code>contraflow dashboard</code> where the runtime was started for a link that signs in, or paste a
          token.
        </p>
        {refusal && (
          <p class="problem" role="alert">
            {refusal}
          </p>
        )}
        <label>
          Token
          <input name="token" type="password" required pattern="\s*[!-~]+\s*" autocomplete="off" />
        </label>
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
