/** One connection to the embedded broker, in MQTT 3.1, 3.1.1 or 5: from its CONNECT to its end. */
import type { Duplex } from 'node:stream';
import type { IConnectPacket, IDisconnectPacket, IPublishPacket, ISubscribePacket, Packet } from 'mqtt-packet';
import { MAX_REMEMBERED_PACKETS } from '../../base/limits.js';
import type { BrokerGate, ClientLog } from './gate.js';
import type { Append, InboundQueue, Outcome } from './inbound.js';
import { SenderLinks } from './inbound.js';
import { ClientFault, PacketWire, publicationOf, REASON, RETURN_CODE } from './packets.js';
import { QueueSender } from './queues.js';
import type { Router } from './router.js';
import {
  assignId,
  NEVER_EXPIRES,
  type Publication,
  type Session,
  type SessionClient,
  toMessage,
  type Will,
} from './session.js';

const CONNECT_SECONDS = 30;
const CONNECTION_OVERHEAD = 2048;

/** What a connection needs of its broker. */
export interface ClientHost {
  readonly gate: BrokerGate;
  readonly router: Router;
  readonly log: ClientLog;
  /** Too much waits for the journals to let another client in. */
  readonly busy: boolean;
  inboundQueueFor(session: Session): InboundQueue;
  closed(client: BrokerClient): void;
}

interface Connected {
  session: Session;
  inbound: InboundQueue;
  links: SenderLinks;
  sender: QueueSender;
  keepalive: number;
  /** The size of its CONNECT, which the parser keeps. */
  connectBytes: number;
  will?: Will;
}

export class BrokerClient implements SessionClient {
  private readonly wire: PacketWire;
  private connected: Connected | undefined;
  /** The ids of QoS 2 messages that await their PUBREL. */
  private readonly unreleased = new Set<number>();
  private silentSeconds = 0;
  private secondsToConnect = 0;
  private ended = false;

  constructor(
    socket: Duplex,
    private readonly host: ClientHost,
  ) {
    this.wire = new PacketWire(socket, {
      packet: (packet) => this.handle(packet),
      fault: (fault) => this.refuse(fault),
      heard: () => {
        this.silentSeconds = 0;
      },
      writing: () => this.connected?.sender.writing(),
    });
    this.wire.once('close', () => this.lost());
  }

  get session(): Session | undefined {
    return this.connected?.session;
  }

  /** Roughly the memory that it takes, without what waits for a journal or in its queue. */
  get size(): number {
    const { session, connectBytes = 0 } = this.connected ?? {};
    return CONNECTION_OVERHEAD + this.wire.heldBytes + connectBytes + (session?.size ?? 0) + 32 * this.unreleased.size;
  }

  wake(): void {
    this.connected?.sender.send();
  }

  async sent(): Promise<void> {
    await this.connected?.sender.sent();
  }

  passSecond(): void {
    this.silentSeconds++;
    const { connected, silentSeconds } = this;
    if (!connected) {
      if (++this.secondsToConnect > CONNECT_SECONDS) this.close(REASON.keepaliveTimeout);
      return;
    }
    const { inbound, sender, keepalive } = connected;
    sender.passSecond();
    this.wire.brake('journal', inbound.full);
    if (keepalive === 0) return;
    if (!inbound.full) {
      if (silentSeconds > 1.5 * keepalive + 1) this.close(REASON.keepaliveTimeout);
    } else if (2 * silentSeconds >= keepalive) {
      // Its ping is among what is not read, and with no answer it would hang up and lose the rest.
      this.silentSeconds = 0;
      this.wire.send({ cmd: 'pingresp' });
    }
  }

  /** Closes the connection and logs why. */
  refuse({ reasonCode, message }: ClientFault): void {
    const what = this.connected ? 'disconnected' : 'refused';
    this.host.log.warn(this.session?.facts ?? {}, `The embedded broker ${what} a client: ${message}`);
    // The parser says nothing more of a CONNECT whose version it does not know.
    const unknownVersion = !this.connected && reasonCode === REASON.malformedPacket && this.wire.startedWithConnect;
    const returnCode = RETURN_CODE[unknownVersion ? REASON.unsupportedVersion : reasonCode];
    if (!this.connected && (this.wire.level === 5 || returnCode !== undefined)) {
      this.wire.send({ cmd: 'connack', sessionPresent: false, reasonCode, returnCode });
    }
    this.close(reasonCode);
  }

  close(reasonCode: number): void {
    const { connected } = this;
    if (connected && this.wire.level === 5) this.wire.send({ cmd: 'disconnect', reasonCode });
    // The client has not failed, so it would be a false alarm.
    if (connected && reasonCode === REASON.shuttingDown) connected.will = undefined;
    this.end();
  }

  private lost(): void {
    const { problem } = this.wire;
    if (problem && 'library' in problem && !this.connected && !this.ended) {
      const cause = 'reason' in problem ? problem.reason : problem.message;
      this.host.log.warn({}, `The embedded broker speaks only TLS, and a client's handshake failed: ${cause}`);
    }
    this.end();
  }

  private end(): void {
    if (this.ended) return;
    this.ended = true;
    this.wire.finish();
    this.host.closed(this);
    if (!this.connected) return;
    const { session, inbound, links, sender, will } = this.connected;
    sender.stop();
    inbound.behind(
      () => {},
      () => links.close(),
    );
    this.host.router.sessions.leave(session, will);
  }

  private handle(packet: Packet): void {
    const { connected } = this;
    if (!connected) this.connect(packet as IConnectPacket);
    else if (packet.cmd === 'publish') this.publish(connected, packet);
    else if (packet.cmd === 'puback') connected.sender.acknowledged(packet.messageId as number);
    else if (packet.cmd === 'pubrel') this.release(connected, packet.messageId as number);
    else if (packet.cmd === 'pingreq') this.wire.send({ cmd: 'pingresp' });
    else if (packet.cmd === 'subscribe') this.subscribe(connected, packet);
    else if (packet.cmd === 'unsubscribe') {
      const granted = packet.unsubscriptions.map((filter) => this.host.router.unsubscribe(connected.session, filter));
      this.wire.send({ cmd: 'unsuback', messageId: packet.messageId, granted });
    } else if (packet.cmd === 'disconnect') this.disconnect(connected, packet);
    else throw new ClientFault(REASON.protocolError, `it sent a ${packet.cmd.toUpperCase()} out of turn`);
  }

  private connect(packet: IConnectPacket): void {
    const { host, wire } = this;
    const { clean = true, keepalive = 0, properties } = packet;
    wire.level = packet.protocolVersion === 5 ? 5 : 4;
    const { user } = this.admit(packet);
    const will = packet.will && publicationOf(packet.will);
    const clientId = packet.clientId || assignId();
    const expiry = wire.level === 5 ? Number(properties?.sessionExpiryInterval) || 0 : clean ? 0 : NEVER_EXPIRES;
    const { sessions } = host.router;
    const { session, resumed } = sessions.open({ user, clientId, expiry }, clean);
    const inbound = host.inboundQueueFor(session);
    const sender = new QueueSender(session, wire, sessions.queues, host.log, properties);
    const links = new SenderLinks(session.facts);
    this.connected = { session, inbound, links, sender, keepalive, connectBytes: packet.length ?? 0 };
    if (will) {
      const delaySeconds = Number(packet.will?.properties?.willDelayInterval) || 0;
      this.connected.will = willOf(will, delaySeconds, inbound, host.router, session);
    }
    session.client = this;
    wire.send({
      cmd: 'connack',
      sessionPresent: resumed && packet.protocolVersion !== 3,
      returnCode: 0,
      reasonCode: REASON.success,
      properties: {
        sharedSubscriptionAvailable: false,
        subscriptionIdentifiersAvailable: false,
        receiveMaximum: MAX_REMEMBERED_PACKETS,
        ...(packet.clientId === '' && { assignedClientIdentifier: clientId }),
      },
    });
    sender.send();
    if (session.lasting) void host.router.stored();
  }

  private admit({ username, password, clientId, clean, properties }: IConnectPacket): { user?: string } {
    if (properties?.authenticationMethod !== undefined) {
      throw new ClientFault(REASON.badAuthenticationMethod, 'it asks for an authentication method, and not a password');
    }
    const admitted = this.host.gate.signIn(username, password);
    // Without the name, where people also type their password.
    if (!admitted) throw new ClientFault(REASON.badCredentials, 'it gave a wrong user name or password');
    if (clientId === '' && !clean && this.wire.level === 4) {
      throw new ClientFault(REASON.invalidClientId, 'it asks for a lasting session, but has no client id');
    }
    if (this.host.busy) throw new ClientFault(REASON.serverBusy, 'too many messages wait for the journal');
    return admitted;
  }

  private publish({ session, inbound, links }: Connected, packet: IPublishPacket): void {
    const { qos, dup, topic, messageId = 0 } = packet;
    if (qos > 0 && messageId <= 0) throw new ClientFault(REASON.protocolError, 'a PUBLISH has no packet id');
    const publication = publicationOf(packet);
    if (qos > 0) links.saw(messageId);
    if (qos === 2 && this.unreleased.has(messageId)) {
      inbound.behind(() => this.wire.send({ cmd: 'pubrec', messageId, reasonCode: REASON.success }));
    } else {
      if (qos === 2) this.unreleased.add(messageId);
      const done = (outcome: Outcome): void => {
        if (outcome === 'taken') this.host.router.forward(publication, session);
        this.answer(inbound, packet, outcome);
      };
      const appendOnce: Append = (source, message) => links.receive(source, messageId, dup, topic, message);
      inbound.enter(publication, done, qos > 0 ? appendOnce : undefined);
    }
    if (inbound.full) this.wire.brake('journal', true);
  }

  private answer(inbound: InboundQueue, { qos, messageId }: IPublishPacket, outcome: Outcome): void {
    if (this.ended) return;
    if (outcome instanceof Error) {
      this.refuse(new ClientFault(REASON.serverUnavailable, `${outcome.message}; it may send the message again`));
      return;
    }
    if (!inbound.full) this.wire.brake('journal', false);
    // MQTT 3.1.1 cannot refuse. Hanging up would have the client repeat it for ever, ahead of all its other messages.
    const reasonCode = outcome === 'forbidden' && this.wire.level === 5 ? REASON.notAuthorized : REASON.success;
    if (reasonCode !== REASON.success) this.unreleased.delete(messageId as number);
    if (qos > 0) this.wire.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode });
  }

  /** An id that is unknown was received before a restart or on an earlier connection, so that is a success too. */
  private release({ inbound, links }: Connected, messageId: number): void {
    this.unreleased.delete(messageId);
    inbound.behind(
      () => this.wire.send({ cmd: 'pubcomp', messageId, reasonCode: REASON.success }),
      (sources) => links.release(messageId, sources),
    );
    if (inbound.full) this.wire.brake('journal', true);
  }

  private subscribe({ session, links }: Connected, { messageId, subscriptions, properties }: ISubscribePacket): void {
    if (properties?.subscriptionIdentifier !== undefined) {
      throw new ClientFault(REASON.noSubscriptionIdentifiers, 'it uses subscription identifiers');
    }
    links.saw(messageId as number);
    this.host.router.subscribe(session, subscriptions, (codes) => {
      const granted = this.wire.level === 5 ? codes : codes.map((code) => Math.min(code, REASON.unspecified));
      this.wire.send({ cmd: 'suback', messageId, granted });
    });
  }

  private disconnect(connected: Connected, { reasonCode = REASON.success, properties }: IDisconnectPacket): void {
    const { session } = connected;
    const expiry = properties?.sessionExpiryInterval;
    if (expiry !== undefined && session.lasting) this.host.router.sessions.setExpiry(session, Number(expiry) || 0);
    if (reasonCode === REASON.success) connected.will = undefined;
    this.end();
  }
}

/** It is judged when it is published, like any other message of its client. */
function willOf(
  will: Publication,
  delaySeconds: number,
  inbound: InboundQueue,
  router: Router,
  session: Session,
): Will {
  const publication = toMessage(will);
  const publish = (): void =>
    inbound.enter(publication, (outcome) => {
      if (outcome === 'taken') router.forward(publication, session);
    });
  return { delaySeconds, size: publication.size, publish };
}
