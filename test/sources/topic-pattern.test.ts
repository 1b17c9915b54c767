import { expect, it } from 'vitest';
import { toMqttFilter, topicMatcher, topicPatternProblem, topicTemplateProblem } from '../../src/workflow/topics.js';

it.each([
  ['a/{v}/b', 'a/7/b', { v: '7' }],
  ['a/{v}/b', 'a//b', { v: '' }],
  ['a/{v}', 'a/7/b', undefined],
  ['a/#', 'a', {}],
  ['a/#', 'ab', undefined],
  ['/+/{v}/#', '/x/y z/1/2', { v: 'y z' }],
  ['a.b', 'axb', undefined],
  ['#', '$SYS/load', undefined],
  ['{v}/load', '$SYS/load', undefined],
  ['$SYS/#', '$SYS/load', {}],
  ['$share/group/a/{v}', 'a/7', { v: '7' }],
])('matches %s against %s', (pattern, topic, fields) => {
  expect(topicPatternProblem(pattern)).toBeUndefined();
  expect(topicMatcher(['other', pattern])(topic)).toEqual(fields);
});

it('subscribes to a field as +', () => expect(toMqttFilter('$share/g/a/{v}/#')).toBe('$share/g/a/+/#'));

it.each(['', 'a/#/b', 'a+', 'a/x{v}', '{v}/{v}', '{a b}', '{}', '$share/g', 'a\n'])(
  'refuses the pattern %j',
  (text) => {
    expect(topicPatternProblem(text)).toBeTypeOf('string');
  },
);

it.each(['', 'a/+', 'a/#', 'a/{v', 'a/{}', '{a..b}'])('refuses the template %j', (text) => {
  expect(topicTemplateProblem(text)).toBeTypeOf('string');
});

it('allows several fields in one level of a template', () =>
  expect(topicTemplateProblem('a/{b.c}-{d}')).toBeUndefined());
