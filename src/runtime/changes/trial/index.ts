export { checkKey } from './check-key.js';
export { FinishedShadows } from './finished-shadows.js';
export { shadowService } from './shadow.js';
export { tryService } from './try-service.js';
