export { type Param, param } from './param.js';
export { type ParamsOf, paramSchema } from './param-schema.js';
