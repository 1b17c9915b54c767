/** Leaflet reads a string as HTML, so all text goes to it as an element. */
export function plain(text: string): HTMLElement {
  const element = document.createElement('span');
  element.textContent = text;
  return element;
}
