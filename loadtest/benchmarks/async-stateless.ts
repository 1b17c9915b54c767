/** One stateless replica with a slow mapAsync step must hold 2,000 messages a second. */
import { holdSteadyLoad, slowLookup } from '../support/steady-load.js';

await holdSteadyLoad(slowLookup(false));
