import { DuckDBInstance } from '@duckdb/node-api';

/** The rows of a query, by an engine that shares no code with ours. */
export async function duckdb(query: string) {
  const instance = await DuckDBInstance.create(':memory:', { threads: '1', autoinstall_known_extensions: 'false' });
  const connection = await instance.connect();
  try {
    return (await connection.runAndReadAll(query)).getRowObjectsJS();
  } finally {
    connection.closeSync();
    instance.closeSync();
  }
}
