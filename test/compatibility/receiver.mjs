import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { SECRETS } from './feed.mjs';

const LOGIN = `Basic ${Buffer.from(`depot:${SECRETS.receiver}`).toString('base64')}`;

/** Where the project's HTTP sinks deliver. It keeps the `{ id, record }` of each request that `answer` accepts. */
export async function startReceiver(answer = () => 200) {
  const received = { events: [], weights: [] };
  const server = createServer(async (request, response) => {
    const path = request.url.slice(1);
    const batch = await json(request).catch(() => []);
    response.statusCode = path === 'events' && request.headers.authorization !== LOGIN ? 401 : answer(path, batch);
    if (response.statusCode === 200) received[path].push(...batch);
    response.end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const address = `127.0.0.1:${server.address().port}`;
  const env = { RECEIVER: address, RECEIVER_PASSWORD: SECRETS.receiver, DEPOT_TOKEN: SECRETS.depot };
  return { ...received, env, close: () => void server.close().closeAllConnections() };
}
