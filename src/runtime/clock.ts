export { NO_WATERMARK } from './time/node-time.js';
