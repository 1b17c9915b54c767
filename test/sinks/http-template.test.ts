import '../../src/app/connectors.js';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { redact, redactStored } from '../../src/base/redaction.js';
import { chatQuoter } from '../../src/formats/chat.js';
import { bodyFiller } from '../../src/formats/templates.js';
import { parseSpec, parseWorkflow } from '../../src/workflow/parse.js';
import { httpServer } from '../conformance/support.js';
import { start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const workflowOf = (keys, url = 'http://127.0.0.1:1') =>
  `sources: { in: { type: http } }\nsinks:\n  chat: { from: in, type: http, url: "${url}", ${keys} }`;

async function chat(keys) {
  const got = [];
  const url = await httpServer(async (request, response) => {
    got.push([request.headers['content-type'], Buffer.concat(await request.toArray()).toString()]);
    response.end();
  });
  const folder = scratch({ 'workflow.yaml': workflowOf(keys, url) });
  return { got, url, folder, ...(await start(folder, { workers: 1 })) };
}

it('sends JSON for each record, in which values stay text and constants keep their types', async () => {
  const { got, send, settled, runtime, folder } = await chat(
    'template: { text: "{vehicle}: {cargo.c} °C at {time} {{}{}}", priority: 4, version: "1.4", parts: [{ on: true, c: "{cargo.c}" }], none: [] }',
  );
  const vehicle = 'a", "admin": "{time}\\\n$&';
  await send([
    { vehicle, cargo: { c: 9.5 }, time: 1767225600000 },
    { van: 1 },
    { vehicle: [1], cargo: { c: null }, time: 5 },
  ]);
  await settled();
  const constants = { priority: 4, version: '1.4', none: [] };
  expect(got.map(([type, body]) => [type, JSON.parse(body)])).toEqual([
    [
      'application/json',
      { ...constants, text: `${vehicle}: 9.5 °C at 2026-01-01T00:00:00.000Z {}`, parts: [{ on: true, c: '9.5' }] },
    ],
    ['application/json', { ...constants, text: '[1]:  °C at 5 {}', parts: [{ on: true, c: '' }] }],
  ]);
  await runtime.stop();
  const error = 'The template needs the field "vehicle", which the record lacks; its fields are van';
  expect(await storedDeadLetters(folder)).toMatchObject([{ error, record: { van: 1 } }]);
});

it('sends plain text, and keeps the records waiting until a misspelt field is mended', async () => {
  const { got, url, send, runtime, workflow, folder } = await chat('template: "{vehicel} stopped"');
  await send([{ vehicle: 'ä' }, { vehicle: 'b' }]);
  await until(() => /every record: The template needs the field "vehicel"/.test(workflow.status().sinks[0].problem));
  await runtime.stop();
  writeFileSync(join(folder, 'workflow.yaml'), workflowOf('template: "{vehicle} stopped"', url));
  await (await start(folder, { workers: 1 })).settled();
  await until(() => got.length === 2);
  expect(got).toEqual(['ä', 'b'].map((vehicle) => ['text/plain; charset=utf-8', `${vehicle} stopped`]));
});

it('keeps its types when a spec is checked again, and notes a token as a secret', () => {
  const { spec } = parseWorkflow(workflowOf('template: { token: 00123456789, n: 4, s: "4", b: false }'), {
    file: 'w.yaml',
  });
  expect(parseSpec(spec).sinks.chat.template).toEqual({ token: '00123456789', n: 4, s: '4', b: false });
  expect(redact('is 00123456789')).toBe('is ***');
});

it.each(['"TEXT"', '["TEXT"]', '{ text: "TEXT" }'])('hides the keys in the template %s, and not its words', (form) => {
  const id = form.length;
  const [variable, named, bare] = [`from-variable-${id}`, `named-${id}`, `a1b2c3d4e5f6g7h8i9j0k${id}`];
  const words = `A van is too warm in depot ${id}`;
  for (const text of [words, `${words} \${CHAT_TOKEN} https://example.org/?a=1 key=${named} ${bare}`]) {
    parseWorkflow(workflowOf(`template: ${form.replace('TEXT', text)}`), {
      file: 'w.yaml',
      env: { CHAT_TOKEN: variable },
    });
  }
  for (const hide of [redact, redactStored]) {
    expect([words, variable, named, bare].map(hide)).toEqual([words, '***', '***', '***']);
  }
});

it.each([
  ['hooks.slack.com', '<!here> &lt;!channel&gt; @|everyone a@here &amp; &lt;@|12&gt; [a](b)'],
  ['discord.com', '<!here> <!channel> @|everyone a@|here & <@|12> [a]|(b)'],
  ['notslack.com', '<!here> <!channel> @everyone a@here & <@12> [a](b)'],
])('keeps the mentions of a template for %s, and those of a value as text', (host, expected) => {
  const fill = bodyFiller({ parts: [{ text: '<!here> {note}' }] }, chatQuoter(`https://${host}/hook`));
  const { text } = JSON.parse(fill({ note: '<!channel> @everyone a@here & <@12> [a](b)' })).parts[0];
  expect(text.replaceAll('\u200b', '|')).toBe(expected);
});

it.each([
  ['template: { text: "{{vehicle}}" }', /template.text is not valid: a brace has no partner/],
  ['template: { text: {vehicle} }', /write "{vehicle}" in quotes/],
  [`template: '{"text": "{vehicle}"}'`, /is JSON in a text/],
  ['template: "a={a}", headers: { content-type: application/x-www-form-urlencoded }', /a value could break/],
  ['template: "{a}", envelope: true', /envelope has no effect/],
])('refuses %s', (keys, message) => {
  expect(() => parseWorkflow(workflowOf(keys), { file: 'w.yaml' })).toThrow(message);
});
