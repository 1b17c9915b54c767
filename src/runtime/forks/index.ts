export { checkKey, checkKeyAtStart } from './check-key.js';
export { FinishedShadows } from './finished-shadows.js';
export { type Loading, loadService } from './load-service.js';
export { shadowService } from './shadow.js';
export { tryService } from './try-service.js';
