// Version 2 grades each alert. Its state has the same name, so every vehicle's count carries on from version 1.
import { defineService } from 'contraflow';
import { map } from 'rxjs';
import version1 from './harsh-braking.js';

const SEVERE = 5;

export default defineService({
  ...version1,
  version: '2',
  pipeline: (fixes$, context) =>
    version1
      .pipeline(fixes$, context)
      .pipe(map((alert) => ({ ...alert, severity: alert.deceleration >= SEVERE ? 'severe' : 'moderate' }))),
});
