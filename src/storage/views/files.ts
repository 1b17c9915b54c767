/** The files of a workflow's views. */

export const VIEWS_FOLDER = 'views';

export const isSlice = (file: string): boolean => /^\d+\.mdb$/.test(file);
