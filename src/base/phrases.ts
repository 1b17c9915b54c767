/** Numbers as they stand in a sentence. */

export const figure = (value: number): number => Number(value.toPrecision(3));

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;
