/** What the page may load, and the link that signs in to it. */
import { ContraflowError } from '../../base/errors.js';
import type { Tiles } from './types.js';

/** A browser does not send the fragment, so the token reaches no proxy's log. */
export function signInLink(url: string, token: string): string {
  return `${url.replace(/\/+$/, '')}/#token=${encodeURIComponent(token)}`;
}

const TILE_URL = /^(https?:\/\/(?:\{s\}\.)?[\w.-]+(?::\d+)?)\//;

export function tilesOf(env: NodeJS.ProcessEnv): Tiles | undefined {
  const url = env.CONTRAFLOW_TILE_URL;
  if (!url) return undefined;
  if (!TILE_URL.test(url) || !/\{z\}/.test(url) || !/\{x\}/.test(url) || !/\{-?y\}/.test(url)) {
    throw new ContraflowError('BAD_REQUEST', {
      message: 'CONTRAFLOW_TILE_URL must be an http or https address with {z}, {x} and {y} in it',
      hint: 'For example: https://tiles.example.com/{z}/{x}/{y}.png',
    });
  }
  return { url, attribution: env.CONTRAFLOW_TILE_ATTRIBUTION };
}

export function pageHeaders(tiles: Tiles | undefined): Record<string, string> {
  const tileOrigin = tiles ? ` ${TILE_URL.exec(tiles.url)?.[1].replace('{s}', '*')}` : '';
  const policy = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    `img-src 'self' data:${tileOrigin}`,
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ];
  return {
    'content-security-policy': policy.join('; '),
    'x-content-type-options': 'nosniff',
    'referrer-policy': 'strict-origin',
    'cache-control': 'no-cache',
  };
}
