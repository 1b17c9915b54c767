import type { FastifyReply } from 'fastify';
import { ContraflowError, type ErrorCode, errorCatalogue, messageOf, type Problem } from '../base/errors.js';
import { inMib, MAX_BODY_BYTES } from '../base/limits.js';
import { redact } from '../base/redaction.js';
import type { Logger } from '../telemetry/logger.js';

export interface ErrorBody {
  error: { code: ErrorCode; message: string; problems: Problem[] };
}

export function sendError(reply: FastifyReply, thrown: unknown, log: Logger): void {
  const isTooLarge = (thrown as { code?: string } | undefined)?.code === 'FST_ERR_CTP_BODY_TOO_LARGE';
  const error = isTooLarge
    ? new ContraflowError('TOO_LARGE', `The body is larger than the limit of ${inMib(MAX_BODY_BYTES)}`)
    : thrown;
  const message = redact(messageOf(error));
  const send = (status: number, code: ErrorCode, problems: Problem[] = [{ message }]): void => {
    reply.code(status).send({ error: { code, message, problems } } satisfies ErrorBody);
  };
  // Fastify's own refusals, such as of a malformed URL, carry their status.
  const status = (error as { statusCode?: number } | undefined)?.statusCode ?? 500;
  if (error instanceof ContraflowError) {
    if (error.code === 'UNAVAILABLE') reply.header('retry-after', '1');
    send(errorCatalogue[error.code].status, error.code, error.problems);
  } else if (status < 500) {
    send(status, 'BAD_REQUEST');
  } else {
    log.error({ error, route: reply.request.routeOptions.url }, 'A request failed');
    send(500, 'INTERNAL');
  }
}
