/** One position report, whatever feed it came from. An unknown value is absent, never 0. */
export interface VehicleFix {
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
