/** The environment for a child process whose system clock is wrong by so many milliseconds. */
export function clockOffBy(milliseconds: number) {
  const code = `const now = Date.now; Date.now = () => now() + ${milliseconds};`;
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(code)}` };
}
