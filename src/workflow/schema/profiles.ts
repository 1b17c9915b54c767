/** The feeds that a source can name as its `profile`, and the topics that each is published on, if those are fixed. */
export const PROFILES: Record<string, { topic?: string[] }> = {
  hfp: { topic: ['/hfp/#'] },
};

/** A misspelt profile is reported on its own, and not again as a missing topic. */
export function needsTopic(profile: unknown): boolean {
  if (profile === undefined) return true;
  const known = PROFILES[String(profile).toLowerCase()];
  return known !== undefined && known.topic === undefined;
}
