/** The settings of the tables that read a whole document, from a file or a server. */

import type { DecimalMark } from '../formats/csv/numbers.js';
import { delimiter } from '../sources/file/settings.js';
import { sourceKeys } from '../workflow/schema/nodes.js';
import { oneOf, text } from '../workflow/schema/values.js';

const FORMATS = ['csv', 'json', 'geojson'] as const;

export interface DocumentSpec {
  key?: string;
  format?: (typeof FORMATS)[number];
  records?: string;
  delimiter?: string;
  decimal?: DecimalMark;
}

export const documentKeys = {
  format: oneOf(FORMATS).optional(),
  records: text('the path of the rows, such as data.vans').optional(),
  delimiter: delimiter.optional(),
  decimal: sourceKeys.decimal,
};

export const DOCUMENT_DOCS = {
  format: 'Left out: detected.',
  records: 'Where JSON holds its rows; "." takes it whole. Left out: detected.',
  delimiter: 'What stands between the cells of CSV. Left out: detected.',
  decimal: 'The decimal mark of numbers in CSV. Left out: detected.',
};
