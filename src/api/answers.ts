/**
 * What each route answers when it succeeds: the body of JSON, one line of NDJSON, or `string` for anything else. The
 * build turns these types, with their comments, into the schemas of the OpenAPI document. A new route needs a line here.
 */

import type {
  ChangeResult,
  HistoryEntry,
  RuntimeStatus,
  ShadowReport,
  StoredDeadLetter,
  ViewChange,
  ViewInfo,
  ViewPage,
  ViewRecord,
  WorkflowHandle,
} from '../runtime/public/handles.js';
import type { EventNews, EventPage } from './fleet/events.js';
import type { MapUpdate } from './fleet/map-feed.js';
import type { TrackPage } from './fleet/track.js';
import type { Overview, Settings } from './routes/dashboard.js';
import type { TapLine } from './routes/inspection.js';
import type { ReplayLine, SqlLine } from './routes/replay.js';

/** What that method of a workflow's handle gives. */
type Of<Method extends keyof WorkflowHandle> = WorkflowHandle[Method] extends (...args: never[]) => infer Result
  ? Awaited<Result>
  : never;

export interface Answers {
  'GET /healthz': { ok: true };
  'GET /readyz': { ready: true };
  'GET /metrics': string;
  /** The OwnTracks apps get an empty list. */
  'POST /ingest/:workflow/:source': { accepted: number } | [];
  'GET /api/v1/openapi.json': { openapi: string; info: object; paths: object; components: object };
  'GET /api/v1/status': RuntimeStatus;
  'GET /api/v1/workflows/:name/model': Of<'model'>;
  'GET /api/v1/graph': Of<'graph'>;
  'GET /api/v1/connectors': Of<'connectors'>;
  'GET /api/v1/scratch-copy': { spec: object; bundles: Record<string, object>; tables: Record<string, unknown> };
  'POST /api/v1/backup': string;

  'POST /api/v1/apply': ChangeResult;
  'POST /api/v1/services/:service/deploy': ChangeResult;
  'POST /api/v1/services/:service/shadow': ShadowReport;
  'POST /api/v1/services/:service/insert': ChangeResult;
  'POST /api/v1/services/:service/promote': ChangeResult;
  'POST /api/v1/services/:service/rollback': ChangeResult;
  'POST /api/v1/services/:service/remove': ChangeResult;
  'POST /api/v1/services/:service/scale': ChangeResult;
  'GET /api/v1/history': { history: HistoryEntry[] };

  'GET /api/v1/services/:service/state': Of<'state'>;
  'GET /api/v1/services/:service/code': Of<'code'>;
  'GET /api/v1/nodes/:node/tap': TapLine;
  /** With "since", its lines are those of a replay. */
  'POST /api/v1/sql': SqlLine | ReplayLine;
  'POST /api/v1/services/:service/replay': ReplayLine;
  'GET /api/v1/dead-letters': Of<'deadLetters'>;
  'GET /api/v1/dead-letters/:number': StoredDeadLetter;
  'POST /api/v1/dead-letters/purge': Of<'purgeDeadLetters'>;
  'POST /api/v1/dead-letters/discard': Of<'discardDeadLetters'>;
  'POST /api/v1/dead-letters/retry': Of<'retryDeadLetters'>;

  'GET /api/v1/views': { views: ViewInfo[] };
  'GET /api/v1/views/:view': ViewPage;
  /** A page, if the past was asked for. */
  'GET /api/v1/views/:view/:key': ViewRecord | ViewPage;

  'GET /': string;
  'GET /dashboard/:file': string;
  'GET /api/v1/dashboard/settings': Settings;
  'GET /api/v1/dashboard/overview': Overview;
  'GET /api/v1/dashboard/map': MapUpdate;
  'GET /api/v1/dashboard/events': EventPage;
  'GET /api/v1/dashboard/events/news': EventNews;
  'GET /api/v1/dashboard/track': TrackPage;
}

/** The data of an event, for the routes that can answer with server-sent events instead. */
export interface Events {
  'GET /api/v1/views/:view': ViewChange;
  'GET /api/v1/views/:view/:key': ViewChange;
}
