import { useEffect, useState } from 'preact/hooks';

export type Theme = 'light' | 'dark';

const KEY = 'contraflow-theme';
const system = matchMedia('(prefers-color-scheme: dark)');

/** Sets the attribute at once, because canvases read their colours while they are drawn. */
function applyTheme(): Theme {
  const theme = (localStorage.getItem(KEY) ?? (system.matches ? 'dark' : 'light')) as Theme;
  document.documentElement.dataset.theme = theme;
  return theme;
}

/** Follows the system until the user chooses. */
export function useTheme(): [Theme, () => void] {
  const [theme, setTheme] = useState(applyTheme);
  useEffect(() => {
    system.onchange = () => setTheme(applyTheme());
  }, []);
  const toggle = (): void => {
    localStorage.setItem(KEY, theme === 'dark' ? 'light' : 'dark');
    setTheme(applyTheme());
  };
  return [theme, toggle];
}

export const colour = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
