export { type Param, param } from './param.js';
export { type ParamSchema, type ParamsOf, paramSchema } from './param-schema.js';
