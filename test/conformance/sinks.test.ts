import { describe } from 'vitest';
import { sinks } from './sink-harnesses.js';
import { sinkSuite } from './sink-suite.js';

describe.each(Object.entries(sinks))('the %s sink', (_name, setUp) => sinkSuite(setUp));
