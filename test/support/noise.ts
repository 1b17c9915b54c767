/** Repeatable standard normal deviates, by the Box-Muller transform of a Lehmer generator. */
export function normals(seed: number): () => number {
  let state = seed * 7919 + 104_729;
  const uniform = () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
  return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}

export const rms = (errors: number[]) => Math.sqrt(errors.reduce((sum, error) => sum + error ** 2, 0) / errors.length);
