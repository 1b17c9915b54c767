/** The routes of the dashboard's fleet pages: the map, alerts and trips, and a vehicle's track. */

import * as z from 'zod';
import { type EventNews, type EventPage, Events } from '../fleet/events.js';
import { MapFeed, type MapUpdate } from '../fleet/map-feed.js';
import { readTrack, type TrackPage } from '../fleet/track.js';
import { type Routes, workflowQuery, workflowRoutes } from '../route.js';

const number = z.coerce.number();
const cursor = z.string().optional();
const filter = workflowQuery.extend({
  view: z.string(),
  vehicle: z.string().optional(),
  since: number.optional(),
  until: number.optional(),
});
const searched = filter.extend({ search: z.string().optional() });

const mapQuery = workflowQuery.extend({ after: number.min(0).default(0) }).strict();
const eventsQuery = searched.extend({ cursor }).strict();
const newsQuery = searched.extend({ position: number }).strict();
const trackQuery = filter
  .extend({ vehicle: z.string(), since: number, stepMs: number.min(1).optional(), cursor })
  .strict();

export const dashboardFleetRoutes: Routes = (app, context) => {
  const route = workflowRoutes(app, context);
  const feeds = new Map<string, MapFeed>();
  app.addHook('preClose', async () => {
    for (const feed of feeds.values()) feed.close();
  });

  const map = { summary: 'Gives the dashboard vehicles and cells for its map', query: mapQuery };
  route('GET', 'dashboard/map', map, (workflow, { query }): Promise<MapUpdate> => {
    const feed = feeds.get(workflow.name) ?? new MapFeed(workflow, () => feeds.delete(workflow.name));
    feeds.set(workflow.name, feed);
    return feed.read(query.after);
  });

  const events = { summary: "Gives the dashboard a page of a view's alerts or trips, in words", query: eventsQuery };
  route('GET', 'dashboard/events', events, (workflow, { query }): Promise<EventPage> => {
    return new Events(workflow, query).page(query.cursor);
  });

  const news = { summary: 'Gives the dashboard the alerts or trips that a view has since stored', query: newsQuery };
  route('GET', 'dashboard/events/news', news, (workflow, { query }): Promise<EventNews> => {
    return new Events(workflow, query).news(query.position);
  });

  const track = { summary: "Gives the dashboard a page of a vehicle's positions and sensors", query: trackQuery };
  route('GET', 'dashboard/track', track, (workflow, { query }): Promise<TrackPage> => readTrack(workflow, query));
};
