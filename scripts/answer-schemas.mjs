// Derives the JSON Schemas of the API's answers from the types in src/api/answers.ts, so that the two cannot differ.
import { API, SymbolFlags, TypeFlags } from 'typescript/sync';

const PLAIN = [
  [TypeFlags.String | TypeFlags.TemplateLiteral, { type: 'string' }],
  [TypeFlags.Number, { type: 'number' }],
  [TypeFlags.Boolean, { type: 'boolean' }],
  [TypeFlags.Null, { type: 'null' }],
  [TypeFlags.NonPrimitive, { type: 'object' }],
  [TypeFlags.Unknown | TypeFlags.Any, {}],
];

/** Gives `Answers` and `Events` by route, and the `schemas` of the named types that they refer to. */
export function answerSchemas(root) {
  const api = new API({ cwd: root });
  try {
    const file = `${root}src/api/answers.ts`;
    const { options } = api.parseConfigFile(`${root}tsconfig.json`);
    const { checker } = api.createProgram([file], options).getProject();
    const { schemas, propertiesOf } = translator(checker);
    const exported = checker.getExportsOfModule(checker.getSymbolOfSourceFile(file));
    const tables = exported.map((table) => [table.name, propertiesOf(checker.getDeclaredTypeOfSymbol(table))]);
    return { ...Object.fromEntries(tables), schemas };
  } finally {
    api.close();
  }
}

function translator(checker) {
  const schemas = {};
  const names = new Map();

  const described = (symbol, schema) => {
    const description = symbol.getDocumentationComment(checker).replace(/\s*\n\s*/g, ' ');
    return description ? { ...schema, description } : schema;
  };

  const propertiesOf = (type) =>
    Object.fromEntries(
      type.getProperties().map((field) => [field.name, described(field, schemaOf(checker.getTypeOfSymbol(field)))]),
    );

  // JSON leaves out a field that is undefined.
  const isLeftOut = (type) => (type.isUnionType() ? type.getTypes() : [type]).some(mayBeUndefined);
  const mayBeUndefined = ({ flags }) => flags & (TypeFlags.Undefined | TypeFlags.Unknown | TypeFlags.Any);
  const isRequired = (field) => !(field.flags & SymbolFlags.Optional) && !isLeftOut(checker.getTypeOfSymbol(field));

  function schemaOf(type) {
    if (type.isErrorType()) throw new Error('src/api/answers.ts uses a type that does not compile');
    const plain = PLAIN.find(([flags]) => type.flags & flags);
    if (plain) return plain[1];
    if (type.flags & (TypeFlags.Never | TypeFlags.Undefined)) return { not: {} };
    if (type.isLiteralType()) return { type: typeof type.value, enum: [type.value] };
    if (checker.isArrayType(type)) return { type: 'array', items: schemaOf(checker.getTypeArguments(type)[0]) };
    if (checker.isTupleType(type)) {
      const items = checker.getTypeArguments(type).map(schemaOf);
      return { type: 'array', ...(items.length > 0 && { prefixItems: items }), maxItems: items.length };
    }
    const alias = type.getAliasTypeArguments().length === 0 && type.getAliasSymbol();
    const symbol = alias || (type.isClassOrInterface() && type.getSymbol());
    if (!symbol) return bodyOf(type);
    if (!names.has(type.id)) {
      let name = symbol.name;
      for (let number = 2; name in schemas; number++) name = symbol.name + number;
      names.set(type.id, name);
      // Its name is taken first, since it may refer to itself.
      schemas[name] = {};
      schemas[name] = described(symbol, bodyOf(type));
    }
    return { $ref: `#/components/schemas/${names.get(type.id)}` };
  }

  function bodyOf(type) {
    if (type.isUnionType()) return unionOf(type.getTypes().filter(({ flags }) => !(flags & TypeFlags.Undefined)));
    if (!(type.isObjectType() || type.isIntersectionType()) || type.getCallSignatures().length > 0)
      throw new Error(`An answer of the API holds ${checker.typeToString(type)}, which JSON cannot`);
    const [properties, [index]] = [propertiesOf(type), type.getIndexInfos()];
    const required = type.getProperties().flatMap((field) => (isRequired(field) ? field.name : []));
    return {
      type: 'object',
      ...(Object.keys(properties).length > 0 && { properties }),
      ...(required.length > 0 && { required }),
      ...(index && { additionalProperties: schemaOf(index.valueType) }),
    };
  }

  function unionOf(members) {
    const all = members.map(schemaOf);
    const literals = [...new Set(all.flatMap((schema) => (schema.enum ? schema.type : [])))].map((type) => {
      const values = all.flatMap((schema) => (schema.type === type && schema.enum) || []);
      return type === 'boolean' && values.length === 2 ? { type } : { type, enum: values };
    });
    const options = [...literals, ...all.filter((schema) => !schema.enum)];
    return options.length === 1 ? options[0] : { anyOf: options };
  }

  return { schemas, propertiesOf };
}
