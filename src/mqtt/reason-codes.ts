/** What the reason code of a PUBACK or a DISCONNECT says about the message before it (MQTT 5, 3.4.2.1 and 3.14.2.1). */

export interface Refusal {
  /** Whose fault it is. After `unknown`, only more tries can tell. */
  fault: 'message' | 'broker' | 'unknown';
  cause: string;
}

export const FIRST_FAILURE = 0x80;

const REFUSALS: Record<number, Refusal | undefined> = {
  128: { fault: 'unknown', cause: 'Unspecified error' },
  129: { fault: 'message', cause: 'Malformed packet' },
  130: { fault: 'message', cause: 'Protocol error' },
  131: { fault: 'unknown', cause: 'Implementation specific error' },
  135: { fault: 'message', cause: 'Not authorized' },
  144: { fault: 'message', cause: 'the topic is not valid' },
  // Mosquitto uses it in a PUBACK too, though MQTT 5 does not allow that.
  149: { fault: 'message', cause: 'the payload is too large or not valid' },
  151: { fault: 'broker', cause: 'Quota exceeded' },
  153: { fault: 'message', cause: 'the payload is too large or not valid' },
};

export function refusalOf(code: number): Refusal {
  return REFUSALS[code] ?? { fault: 'broker', cause: `reason code ${code}` };
}
