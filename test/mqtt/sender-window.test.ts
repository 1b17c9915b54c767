import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { SenderWindow } from '../../src/mqtt/wire.js';

beforeEach(() => void vi.useFakeTimers({ toFake: ['performance'] }));
afterEach(() => void vi.useRealTimers());

/** Sends a burst so long after the last answer, and gives what the window said after each message. */
function burst(window, messages, afterMs) {
  vi.advanceTimersByTime(afterMs);
  const said = Array.from({ length: messages }, () => {
    window.received();
    return window.exhausted ? 'waits' : window.hasRoom ? 'room' : 'unsure';
  });
  window.acknowledged(messages);
  return said;
}

test('a sender that refills a small window at once is answered urgently, and is never left unread', () => {
  const window = new SenderWindow();
  burst(window, 20, 0);
  for (let round = 0; round < 50; round++) expect(burst(window, 20, 1)).toEqual([...Array(19).fill('unsure'), 'waits']);
});

test('a device that reports once a second does not hurry the journal', () => {
  const window = new SenderWindow();
  for (let second = 0; second < 10; second++) expect(burst(window, 1, 1000)).not.toContain('waits');
});

test('a sender may be left unread once it has long stayed within its window, until it fills that again', () => {
  const window = new SenderWindow();
  burst(window, 20, 0);
  expect(burst(window, 5, 1)).toEqual(Array(5).fill('unsure'));
  for (let round = 0; round < 50; round++) burst(window, 5, 1);
  expect(burst(window, 5, 1)).toEqual(Array(5).fill('room'));
  expect(burst(window, 20, 1).at(-1)).toBe('waits');
  expect(burst(window, 5, 1)).toEqual(Array(5).fill('unsure'));
});

test.each([20, 100])('a full window of %i is answered urgently, however late it is read', (size) => {
  const window = new SenderWindow();
  for (let round = 0; round < 10; round++) expect(burst(window, size, 250).at(-1)).toBe('waits');
});
