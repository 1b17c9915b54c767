import type { FastifyInstance } from 'fastify';
import type { Runtime } from '../runtime/public/handles.js';

export interface ApiContext {
  /** Throws UNAVAILABLE while the runtime is still starting. */
  runtime(): Runtime;
}

/** A group of routes. Each needs the full token unless auth.ts opens it to another. */
export type Routes = (app: FastifyInstance, context: ApiContext) => void;
