import { describe } from 'vitest';
import { finiteSources, liveSources } from './source-harnesses.js';
import { finiteSourceSuite, liveSourceSuite } from './source-suite.js';

describe.each(Object.entries(liveSources))('the %s source', (_name, create) => liveSourceSuite(create));
describe.each(Object.entries(finiteSources))('the %s source', (_name, create) => finiteSourceSuite(create));
