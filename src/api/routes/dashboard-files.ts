import { createReadStream } from 'node:fs';
import { packageFile } from '../../package-root.js';
import type { Routes } from '../context.js';
import { pageHeaders, tilesOf } from '../dashboard/page.js';

const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/dashboard/app.js', 'app.js', 'text/javascript'],
  ['/dashboard/app.css', 'app.css', 'text/css'],
  ['/dashboard/icon.svg', 'icon.svg', 'image/svg+xml'],
];

export const dashboardFileRoutes: Routes = (app) => {
  const headers = pageHeaders(tilesOf(process.env));
  for (const [path, file, type] of FILES) {
    app.get(path, (_request, reply) =>
      reply
        .headers(headers)
        .type(`${type}; charset=utf-8`)
        .send(createReadStream(packageFile('dist', 'dashboard', file))),
    );
  }
};
