export interface ProfileFacts {
  /** Where the feed is published, if that is fixed. */
  topic?: string[];
  /** Its messages carry no timestamp. */
  untimed?: boolean;
}

/** The feeds that a source can name as its `profile`. */
export const PROFILES = {
  hfp: { topic: ['/hfp/#'] },
} satisfies Record<string, ProfileFacts>;

export function profileFacts(profile: unknown): ProfileFacts | undefined {
  const name = String(profile).toLowerCase();
  return Object.hasOwn(PROFILES, name) ? PROFILES[name as keyof typeof PROFILES] : undefined;
}

/** A misspelt profile is reported on its own, and not again as a missing topic. */
export function needsTopic(profile: unknown): boolean {
  if (profile === undefined) return true;
  const known = profileFacts(profile);
  return known !== undefined && known.topic === undefined;
}
