/** A graph that is larger than its card: which nodes are out of sight, and how to reach them. */
import type { RefObject } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';

export const SIDES = {
  left: { arrow: '←', x: -1, y: 0 },
  right: { arrow: '→', x: 1, y: 0 },
  top: { arrow: '↑', x: 0, y: -1 },
  bottom: { arrow: '↓', x: 0, y: 1 },
};
export type Side = keyof typeof SIDES;

interface Panning {
  canvas: RefObject<HTMLDivElement | null>;
  /** Each side that cuts nodes off, and how many. */
  beyond: [Side, number][];
  measure(): void;
  pan(side: Side): void;
}

function beyondOf(canvas: HTMLElement): Panning['beyond'] {
  const view = canvas.getBoundingClientRect();
  const boxes = [...canvas.querySelectorAll('.node')].map((node) => node.getBoundingClientRect());
  return (Object.keys(SIDES) as Side[]).flatMap((side): Panning['beyond'] => {
    const { x, y } = SIDES[side];
    const count = boxes.filter((box) => (box[side] - view[side]) * (x + y) > 1).length;
    return count > 0 ? [[side, count]] : [];
  });
}

/** Only the canvas scrolls, since `scrollIntoView` would take the page from under its reader. */
function centre(canvas: HTMLElement, node?: Element): void {
  if (!node) return void canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
  const [view, box] = [canvas.getBoundingClientRect(), node.getBoundingClientRect()];
  canvas.scrollBy(
    (box.left + box.right - view.left - view.right) / 2,
    (box.top + box.bottom - view.top - view.bottom) / 2,
  );
}

/** The view goes to the node `wanted` whenever that or the `layout` changes, and starts in the middle without one. */
export function usePanning(wanted: string | undefined, layout: string): Panning {
  const canvas = useRef<HTMLDivElement>(null);
  const [beyond, setBeyond] = useState<Panning['beyond']>([]);
  const centredAt = useRef(0);
  const measure = (): void => {
    const found = canvas.current ? beyondOf(canvas.current) : [];
    setBeyond((known) => (String(known) === String(found) ? known : found));
  };
  useEffect(() => {
    const element = canvas.current as HTMLElement;
    const node = [...element.querySelectorAll('.node')].find(
      (each) => each.querySelector('.name')?.textContent === wanted,
    );
    if (node) centredAt.current = 0;
    // It also reports at once, and when a hidden page is shown again.
    const resizing = new ResizeObserver(() => {
      if (centredAt.current !== element.offsetWidth) centre(element, node);
      centredAt.current = element.offsetWidth;
      measure();
    });
    resizing.observe(element);
    return () => resizing.disconnect();
  }, [wanted, layout]);
  const pan = (side: Side): void => {
    const { clientWidth = 0, clientHeight = 0 } = canvas.current ?? {};
    const { x, y } = SIDES[side];
    canvas.current?.scrollBy({ left: x * clientWidth * 0.6, top: y * clientHeight * 0.6, behavior: 'smooth' });
  };
  return { canvas, beyond, measure, pan };
}
