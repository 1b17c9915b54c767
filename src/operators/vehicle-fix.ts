/**
 * One position report, whatever feed it came from. An unknown value is absent, never 0. `Sensors` are the other names
 * under the source's `fields`, as in `VehicleFix<{ cargoC: number }>`; any of them may be absent too.
 */
export type VehicleFix<Sensors = unknown> = FixFields & Partial<Sensors>;

export interface FixFields {
  vehicle: string;
  /** Epoch milliseconds. */
  time: number;
  lat?: number;
  lon?: number;
  /** Metres: how far off the position may be, as the tracker says. */
  accuracy?: number;
  /** Metres a second. */
  speed?: number;
  /** Degrees clockwise from north. */
  heading?: number;
  /** Metres a second squared. */
  acceleration?: number;
  /** Metres. */
  odometer?: number;
  kind?: string;
  route?: string;
  ignition?: boolean;
}
