import type { z } from 'zod';

/** What the OpenAPI document says of a route. */
export interface About {
  summary: string;
  /** Left out: `?workflow=` under /api/v1, and nothing elsewhere. Null: nothing. */
  query?: z.ZodType | null;
  /** `messages` are in the format of the source that they are sent to. */
  body?: z.ZodType | 'messages';
  /** The content type of the answer. Left out: JSON. */
  answers?: string;
  /** Left out: 200. */
  status?: number;
}

declare module 'fastify' {
  interface FastifyContextConfig {
    about?: About;
  }
}

/** A route's options: `app.get(path, about('Lists things', { query }), handler)`. */
export function about(summary: string, details?: Omit<About, 'summary'>): { config: { about: About } } {
  return { config: { about: { summary, ...details } } };
}
